"""Has the first release fill a data directory, and freezes it with that release's replies in `first.tar.xz`.

    python -m tests.service.released.write CHECKOUT_OF_COMMIT_1ade4f4

Never run it to make a test pass: the archive stands for what users have on their disks.
"""

import base64
import contextlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.service.running import Server

ARCHIVE = Path(__file__).with_name("first.tar.xz").absolute()
ROWS = 120
ALL = {"include": ["eta", "variance", "interval", "contributions"], "quantiles": [0.1, 0.9]}
MODELS = {
    "frequency": ("poisson", "claims ~ ns(age, df=3) + region * member", {"exposure": "years"}),
    "premium": ("tweedie", "cost ~ log(age) + region", {"exposure": "years"}),
    "severity": ("gamma", "size ~ cut(age, [30, 50]) + C(zone)", {"exposure": "years", "weights": "zone"}),
    "clustered": ("gaussian", "size ~ poly(age, 2)", {"covariance": {"cluster": "zone"}}),
    "ridge": ("gaussian", "size ~ age + region", {"penalty": {"alpha": 1}}),
    "counts": ("negative_binomial", "claims ~ age + member - 1", {}),
    "separated": ("poisson", "none_in_east ~ age + region", {}),
    "split": ("bernoulli", "old ~ age", {}),
    "grades": ("ordinal", "grade ~ age + member:years", {"classes": list("ABC")}),
    "classes": ("softmax", "grade ~ age + region", {"penalty": {"alpha": 0.01, "l1_ratio": 1}}),
    "shares": ("beta", "years ~ age + I(2 * age)", {}),
    "perceptron": ("perceptron", "old ~ age", {}),
}
TIMES = ("day", "instant", "zoned")


def policies():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.integers(18, 80, ROWS), "years": random.uniform(0.1, 0.99, ROWS).round(2)})
    frame["region"], frame["zone"] = np.resize(["east", "north", "west"], ROWS), np.resize([1, 2, 3, 4, 5], ROWS)
    frame["member"], frame["old"] = random.random(ROWS) < 0.5, frame.age > 50
    frame["claims"], frame["size"] = random.negative_binomial(2, 0.5, ROWS), random.gamma(3, 100, ROWS).round(2)
    frame["cost"], frame["none_in_east"] = frame.claims * frame["size"], frame.claims * (frame.region != "east")
    frame["grade"] = random.choice(list("ABC"), ROWS)
    frame["instant"] = pd.Timestamp("2024-01-05 09:30") + pd.to_timedelta(np.arange(ROWS) % 4 * 36, "h")
    frame["day"], frame["zoned"] = frame.instant.dt.date, frame.instant.dt.tz_localize("Europe/Paris")
    return frame


def as_columns(frame):
    return frame.astype({name: str for name in TIMES if name in frame}).to_dict("list")


def as_file(frame, form):
    return frame.to_csv(index=False).encode() if form == "csv" else frame.to_parquet(index=False)


def train_all(server, frame):
    sources = {"json": {"data": as_columns(frame)}}
    for form in ("csv", "parquet"):
        sources[form] = {"dataset": server.client.post("/datasets", content=as_file(frame, form)).json()["id"]}
    for name, (family, formula, options) in MODELS.items():
        yield server.train(name=name, family=family, formula=formula, **options, **sources["csv"])
    for form, source in sources.items():
        for time in TIMES:
            yield server.train(name=f"{time}-{form}", family="gaussian", formula=f"size ~ {time} + age", **source)


def questions(model, frame):
    """Each as the path under the model, and the body."""
    new = frame.head(6)
    for options in ({}, {"include": ["variance"]}, ALL):
        yield "predict", json.dumps({"data": as_columns(new)} | options).encode()
    yield "predict", json.dumps({"data": as_columns(new.assign(region="south")), "unseen": "average"}).encode()
    for form in ("csv", "parquet"):
        yield "predict", as_file(new, form)
    for time in (time for time in TIMES if model["name"].startswith(time)):
        # A client may send back the levels as the model spells them.
        levels = [row["name"][len(time) + 1 : -1] for row in model["summary"]["coefficients"][1:-1]]
        yield "predict", json.dumps({"data": {time: levels, "age": [40] * len(levels)}}).encode()
    yield (
        "evaluate",
        json.dumps({"dataset": model["dataset"]} if model["dataset"] else {"data": as_columns(frame)}).encode(),
    )


def replies(server, model, frame):
    """Those questions that the release answers."""
    for path, body in questions(model, frame):
        reply = server.client.post(f"/models/{model['name']}/{path}", content=body, headers=content_type(body))
        if reply.is_success:
            yield {"path": path, "body": base64.b64encode(body).decode(), "reply": reply.json()}


def content_type(body):
    return {"content-type": "application/json"} if body.startswith(b"{") else {}


@contextlib.contextmanager
def serving(folder, **settings):
    server = Server(Path(folder), **settings)
    try:
        yield server.start()
    finally:
        server.stop()


def main(checkout):
    os.environ["PYTHONPATH"] = checkout
    os.chdir(checkout)
    frame = policies()
    with tempfile.TemporaryDirectory() as folder:
        with serving(folder) as server:
            documents = list(train_all(server, frame))
            models = [{"document": model, "asked": list(replies(server, model, frame))} for model in documents]
        with serving(folder, fit_workers=0) as idle:
            rows = {"data": as_columns(frame)}
            request = {"name": "queued", "family": "poisson", "formula": "claims ~ region"}
            idle.client.post("/train", json=request | rows).raise_for_status()
            idle.client.post("/models/frequency/update", json={"name": "updated"} | rows).raise_for_status()
        Path(folder, "replies.json").write_text(json.dumps({"rows": as_columns(frame), "models": models}))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("data", "replies.json"):
                archive.add(Path(folder, name), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
