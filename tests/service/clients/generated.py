"""Calls every route through `client`, the package that openapi-python-client wrote. Prints what it saw, as JSON."""

import importlib
import inspect
import io
import json
import sys
from pathlib import Path

import client as package
from client import models
from client.types import File

NAME = "python"
ROW = {"x": 0, "group": "a"}
PLACEHOLDERS = {"id": NAME, "name": NAME, "version": "1"}

server, csv = package.Client(sys.argv[1], raise_on_unexpected_status=True), sys.stdin.buffer.read()
routes = {
    path.stem: importlib.import_module(f"client.api.{path.parent.name}.{path.stem}")
    for path in Path(package.__file__).parent.glob("api/*/[a-z]*.py")
}
called, seen = set(), {"undescribed": []}


def call(route, **arguments):
    send = routes[route].sync_detailed
    for name, parameter in inspect.signature(send).parameters.items():
        if name in PLACEHOLDERS and parameter.default is parameter.empty:
            arguments.setdefault(name, PLACEHOLDERS[name])
    reply = send(client=server, **arguments)
    assert reply.status_code < 300, (route, reply.content)
    called.add(route)
    if hasattr(reply.parsed, "to_dict"):  # The fields that the OpenAPI document lacks are kept apart, or dropped.
        seen["undescribed"] += undescribed(reply.parsed)
        seen["undescribed"] += sorted(json.loads(reply.content).keys() - reply.parsed.to_dict().keys())
    return reply.parsed


def file(content):
    return File(io.BytesIO(content))


def undescribed(reply):
    return sorted(getattr(reply, "additional_properties", []))


dataset = call("upload_dataset", body=file(csv)).id
training = models.TrainingRequest(models.TrainingRequestFamily.POISSON, dataset=dataset, target="y", name=NAME)
model = call("train", body=training, wait=180)
seen["intercept"] = model.summary.coefficients[0].estimate

# An option in the body must not be undone by a default that the client puts into the query.
options = {"include": ["interval"], "level": 0.5}
predicted = call("predict", body=models.PredictionRequest.from_dict({"data": [ROW], **options}))
seen |= {"mean": predicted.mean, "upper": predicted.upper, "rows": len(call("predict", body=file(csv)).mean)}
scores = call("evaluate", body=file(csv))
seen["deviances"] = [model.summary.deviance, scores.deviance]
seen["undescribed"] += undescribed(model.progress)

exports = {form.value: call("export", format_=form).payload.read() for form in models.ExportFormat}
seen["sql"] = exports["sql"].decode()
call("import_model", body=file(exports["json"]))
call("pin", body=models.Pin(version=1))
call("unpin")

tensors = [
    {"name": name, "shape": [1], "datatype": "BYTES" if name == "group" else "FP64", "data": [cell]}
    for name, cell in ROW.items()
]
for route in ("infer", "infer_version"):
    seen[route] = call(route, body=models.InferRequest.from_dict({"inputs": tensors})).outputs[0].data
seen["predict_v1"] = call("predict_v1", body=models.V1Request.from_dict({"instances": [ROW]})).predictions

for route in ("margins", "residuals", "drift", "predict_file"):
    call(route, body=file(csv))
call("compare", body=models.ComparisonRequest.from_dict({"models": [NAME, NAME], "dataset": dataset}))
call("comparison_page", models=f"{NAME},{NAME}", dataset=dataset)
call("combine", body=models.Combining(product=[NAME], loading=1.1))
job = call("score", body=models.Scoring(dataset=dataset), wait=180)
call("get_job", id=job.id)
call("dataset_content", id=job.dataset)
call("delete_job", id=job.id)
call("get_family", name="poisson")
call("get_dataset", id=dataset)
for route in sorted(routes.keys() - called - {"update", "cancel", "cancel_job", "delete_model", "delete_dataset"}):
    call(route)
call("delete_model", id=call("update", body=file(csv), wait=180).id)
call("delete_dataset", id=dataset)
solver = {"method": "sgd", "learning_rate": 1e-9, "epochs": 10**9}
endless = {"family": "gaussian", "X": [[0], [1], [2]], "y": [1, 3, 4], "solver": solver}
for route in ("cancel", "cancel_job"):
    call(route, id=call("train", body=models.TrainingRequest.from_dict(endless)).id)

print(json.dumps(seen | {"called": sorted(called)}))
