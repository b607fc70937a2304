// Uses the types that openapi-typescript wrote beside this file. It must compile strictly, with no cast.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

export async function drive(baseUrl: string, csv: string) {
  const api = createClient<paths>({ baseUrl });
  const model = { params: { path: { id: "typescript" } } };

  const minimal = await api.POST("/train", { body: { family: "gaussian", X: [[0], [1], [2]], y: [1, 3, 4] } });
  const uploaded = await api.POST("/datasets", {
    body: csv,
    bodySerializer: (body) => body,
    headers: { "Content-Type": "application/octet-stream" },
  });
  const dataset = uploaded.data?.id;
  const trained = await api.POST("/train", {
    params: { query: { wait: 180 } },
    body: { family: "poisson", dataset, target: "y", name: "typescript", penalty: { alpha: 0 }, solver: { seed: 1 } },
  });
  const predicted = await api.POST("/models/{id}/predict", { ...model, body: { data: [{ x: 0, group: "a" }] } });
  const scored = await api.POST("/models/{id}/evaluate", { ...model, body: { dataset } });
  const listed = await api.GET("/models", { params: { query: { name: "typescript" } } });
  const schema = await api.GET("/models/{id}/schema", model);
  // @ts-expect-error The types are not so loose that they take anything.
  const refused = await api.POST("/train", { body: { family: "absent" } });

  const deviances: (number | null | undefined)[] = [
    trained.data?.summary?.deviance,
    scored.data?.deviance,
    listed.data?.models[0].summary?.deviance,
  ];
  return {
    statuses: [minimal.response.status, refused.error?.status],
    intercept: trained.data?.summary?.coefficients[0].estimate,
    mean: typeof predicted.data === "object" ? predicted.data.mean : null, // With Accept, it may be a table.
    levels: schema.data?.properties.group.enum,
    deviances,
  };
}
