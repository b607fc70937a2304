"""Small requests, and checks that many tests make."""

import numpy as np

from tests.service.running import until


def rows(seed=0, count=200):
    random = np.random.default_rng(seed)
    x, group = random.normal(size=count).round(3), random.choice(["a", "b", "c"], count)
    y = random.poisson(np.exp(0.3 + 0.4 * x + 0.5 * (group == "b")))
    return {"y": y.tolist(), "x": x.tolist(), "group": group.tolist()}


def request(seed=0, **fields):
    source = {} if fields.keys() & {"dataset", "files"} else {"data": rows(seed)}
    return {"family": "poisson", "target": "y", **source, **fields}


def endless(**fields):
    """A fit that lasts until it is stopped."""
    return request(solver={"method": "sgd", "learning_rate": 1e-9, "epochs": 10**9}, **fields)


def as_csv(columns):
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def estimates(document):
    return [coefficient["estimate"] for coefficient in document["summary"]["coefficients"]]


def submit(client, body):
    reply = client.post("/train", json=body)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def status(client, model_id):
    return client.get(f"/models/{model_id}").json()["status"]


def started(client, body):
    """The id of a job whose fit is under way."""
    model_id = submit(client, body)
    until(lambda: client.get(f"/models/{model_id}").json()["progress"])
    return model_id


def final(client, model_id):
    return client.get(f"/models/{model_id}", params={"wait": 180}).json()


def refused(reply, code, *words):
    """The problem, once it is seen to have this status and these words."""
    assert reply.status_code == code, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == code
    assert all(word in problem["detail"] for word in words), problem["detail"]
    return problem
