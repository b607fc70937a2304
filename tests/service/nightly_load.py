"""The workload's promotions and scoring jobs, and what must hold of them afterwards."""

import functools
import io
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.service.samples import final, request, rows

NAME = "nightly"
# Enough rows, with their quantiles, for a kill to land in the job. One row in three has a level that is not known.
SCORED_ROWS = 24_000


@functools.cache
def rows_to_score():
    columns = rows(98, SCORED_ROWS)
    return pa.table(
        columns | {"group": [level.replace("c", "z") for level in columns["group"]], "id": range(SCORED_ROWS)}
    )


def died_too_often(document):
    return document["status"] == "failed" and "died 3 times" in document["error"]


class Promotions:
    """Versions of one name, with a penalty that tends to shrink, so that some are better and some worse."""

    def __init__(self, send, counts):
        self._send, self._counts, self._numbers = send, counts, itertools.count(1)
        self.models, self._answered = set(), set()

    def act(self, chance):
        for _ in range(2):  # So that they run at the same time.
            number = next(self._numbers)
            fields = {
                "penalty": {"alpha": chance.uniform(1, 100) / number},
                "holdout": {"fraction": 0.3},
                "promote": {},
            }
            options = {"json": request(name=NAME, **fields), "headers": {"Idempotency-Key": f"promote {number}"}}
            self.models.add(model_id := self._send(chance, "POST", "/train", [202], **options).json()["id"])
        self._send(chance, "GET", f"/models/{model_id}?wait=5", [200])
        reply = self._send(chance, "POST", f"/models/{NAME}/predict", [200, 409], json={"data": rows(count=1)})
        self._answered |= {reply.json().get("model")} - {None}

    def verify(self, client):
        """The promoted versions form one chain, each no worse than the last, which ends in the one being served."""
        documents = [final(client, model_id) for model_id in self.models]
        ready = {model["version"]: model for model in documents if not died_too_often(model)}
        successors = {}
        for model in ready.values():
            promotion, score = model["promotion"], model["summary"]["holdout"]["deviance"]
            served = ready.get(promotion["served_version"])
            to_beat = served["summary"]["holdout"]["deviance"] if served else np.inf
            assert promotion["promoted"] == (score <= to_beat), promotion
            if promotion["promoted"]:
                assert successors.setdefault(promotion["served_version"], model) is model, promotion
            self._counts["promoted" if promotion["promoted"] else "not promoted"] += 1
        assert self._answered <= {model["id"] for model in successors.values()}
        last = successors.pop(None)
        while successors:
            last = successors.pop(last["version"])
        assert client.get(f"/models/{NAME}").json()["id"] == last["id"]
        assert last is min(ready.values(), key=lambda model: model["summary"]["holdout"]["deviance"])


class Scorings:
    def __init__(self, send, counts):
        self._send, self._counts, self._numbers = send, counts, itertools.count()
        self._dataset, self._jobs, self._cancelled = None, set(), set()

    def act(self, chance):
        if self._dataset is None:
            pq.write_table(rows_to_score(), file := io.BytesIO(), row_group_size=SCORED_ROWS // 4)
            self._dataset = self._send(chance, "POST", "/datasets", [201], content=file.getvalue()).json()["id"]
        fields = {"dataset": self._dataset, "keep": ["id"], "on_error": "null", "quantiles": [0.1, 0.9]}
        options = {"json": fields, "headers": {"Idempotency-Key": f"score {next(self._numbers)}"}}
        reply = self._send(chance, "POST", f"/models/{chance.choice('ab')}/score", [202, 404, 409], **options)
        if reply.status_code != 202:  # The name has no ready version yet.
            return
        self._jobs.add(job_id := reply.json()["id"])
        is_unwanted = len(self._jobs) > 1 and chance.random() < 0.2
        self._send(chance, "GET", f"/jobs/{job_id}?wait={0.2 if is_unwanted else 5}", [200])
        if is_unwanted and self._send(chance, "POST", f"/jobs/{job_id}/cancel", [200, 409]).is_success:
            self._cancelled.add(job_id)

    def verify(self, client, model_of):
        """Each job that was acknowledged has every row once and in its place, or was cancelled and has no result."""
        assert {job["id"] for job in client.get("/jobs?kind=score&limit=10000").json()["jobs"]} == self._jobs
        table = rows_to_score()
        known = np.array(table["group"]) != "z"
        for job_id in self._jobs:
            job = client.get(f"/jobs/{job_id}?wait=180").json()
            reply = client.get(f"/datasets/{job_id}/content", headers={"Accept": "application/vnd.apache.parquet"})
            if job_id in self._cancelled or died_too_often(job):
                assert (job["status"] == "cancelled", reply.status_code) == (job_id in self._cancelled, 404)
                continue
            assert job["status"] == "ready", job
            found = pq.read_table(io.BytesIO(reply.content))
            assert found["id"] == table["id"]
            assert np.array_equal(found["error"].is_null(), known)
            expected = model_of(job["model"]).predict(table.filter(known)).mean
            np.testing.assert_allclose(found["mean"].filter(known), expected, rtol=1e-9)
            self._counts["scores verified"] += 1
