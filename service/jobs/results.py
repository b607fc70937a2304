"""A model in the form that the store keeps."""

from typing import Any

import orjson

from glm_engine import Model


def retagged(model: Model, tags: dict[str, str] | None) -> Model:
    return model if tags is None else model.replaced(spec=model.spec.model_copy(update={"tags": tags}))


def fitted(model: Model, name: str | None, report: bytes | None = None) -> dict[str, Any]:
    """A message for `Fitted.of`."""
    summary = model.abridged.summary.model_dump(mode="json")
    headline = {key: value for key, value in summary.items() if not isinstance(value, list | dict)}
    return {
        "spec": model.spec.model_dump(mode="json") | {"name": name},
        "headline": headline | {"findings": summary["findings"], "parts": summary["parts"]},
        "summary": orjson.dumps(summary),
        "model": model.to_json(),
        "curvature": model.curvature_bytes(),
        "report": report,
    }
