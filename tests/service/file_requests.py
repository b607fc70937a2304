"""Requests that carry a file, and parts of their replies."""

from tests.service.sample_files import COLUMNS, text

GAUSSIAN = {"family": "gaussian", "target": "y"}


def model_from_json(train):
    return train(**GAUSSIAN, data=COLUMNS)


def upload(client, content, **options):
    reply = client.post("/datasets", content=content, params=options)
    assert reply.status_code == 201, reply.text
    return reply.json()


def predict(client, model, content, accept="application/json", **options):
    headers = {"Content-Type": "application/octet-stream", "Accept": accept}
    return client.post(f"/models/{model['id']}/predict", content=content, params=options, headers=headers)


def from_json(client, model, data, **options):
    reply = client.post(f"/models/{model['id']}/predict", json={"data": data, **options})
    assert reply.status_code == 200, reply.text
    return reply.json()


def refused_training(client, content, **request):
    reply = client.post(
        "/train", params={"wait": 60}, json=GAUSSIAN | request | {"dataset": upload(client, content)["id"]}
    )
    assert reply.status_code == 422, reply.text
    return reply.json()


def estimates(model):
    return {entry["name"]: entry["estimate"] for entry in model["summary"]["coefficients"]}


def places(problem):
    return [(fault["column"], fault["row"]) for fault in problem["errors"]]


def table_of(name, cells, separator=","):
    return text([["y", name], *([row % 7, cell] for row, cell in enumerate(cells))], delimiter=separator)
