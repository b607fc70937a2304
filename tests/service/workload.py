"""A mixed load that remembers what the service promised, and checks afterwards that it kept its word."""

import contextlib
import functools
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

import glm_engine
from tests.service.nightly_load import Promotions, Scorings, died_too_often
from tests.service.samples import as_csv, estimates, final, request, rows

PROBE = rows(99, count=5)
# The second takes long enough for a kill to land in it.
SOLVERS = ({}, {"method": "sgd", "learning_rate": 1e-4, "epochs": 400})


@functools.cache
def reference(seed, solver):
    return glm_engine.fit(rows(seed), family="poisson", target="y", solver=SOLVERS[solver])


class Workload:
    """With `faults`, a request that is cut off is sent again. Without, that is an error."""

    def __init__(self, urls, seed, faults, pause=0.05):
        self.counts = Counter()
        self._clients = [httpx.Client(base_url=url, timeout=190, trust_env=False) for url in urls]
        self._seed, self._faults, self._pause = seed, faults, pause
        self._jobs, self._deleted, self._datasets = {}, set(), set()
        self._keys = itertools.count()
        self._done = threading.Event()
        self._promotions, self._scorings = Promotions(self._send, self.counts), Scorings(self._send, self.counts)

    @contextlib.contextmanager
    def running(self):
        actions = (self._train, self._train, self._predict, self._predict, self._tidy)
        actions += (self._promotions.act, self._scorings.act)
        with ThreadPoolExecutor(len(actions)) as threads:
            loops = [threads.submit(self._repeat, action, at) for at, action in enumerate(actions)]
            try:
                yield
            finally:
                self._done.set()
        for loop in loops:
            loop.result()

    def verify(self, others=frozenset()):
        """Every acknowledged job has its right result, and nothing else is there but the `others`."""
        client, versions = self._clients[0], set()
        for model_id, (seed, solver) in self._jobs.items():
            model = final(client, model_id)
            if model_id in self._deleted:
                assert model["status"] == 404
            elif died_too_often(model):
                self.counts["failed after three deaths"] += 1
            else:
                assert model["status"] == "ready", model
                want = [coefficient.estimate for coefficient in reference(seed, solver).summary.coefficients]
                np.testing.assert_allclose(estimates(model), want, rtol=1e-9)
                self._check_prediction(client.post(f"/models/{model_id}/predict", json={"data": PROBE}))
                assert (model["name"], model["version"]) not in versions
                versions.add((model["name"], model["version"]))
                self.counts["models verified"] += 1
        listed, path = set(), "/models?limit=1000"
        while path:
            page = client.get(path).json()
            listed, path = listed | {model["id"] for model in page["models"]}, page["next"]
        assert listed - others == self._jobs.keys() - self._deleted | self._promotions.models
        self._promotions.verify(client)
        self._scorings.verify(client, lambda model_id: reference(*self._jobs[model_id]))
        for dataset in self._datasets:
            assert client.get(f"/datasets/{dataset}").json()["rows"] == 200
        self.counts["jobs"] = len(self._jobs)

    def close(self):
        for client in self._clients:
            client.close()

    def _repeat(self, action, stream):
        chance = random.Random(f"{self._seed}/{stream}")
        while not self._done.wait(chance.expovariate(1 / self._pause)):
            action(chance)

    def _send(self, chance, method, path, expected, **options):
        deadline = time.monotonic() + 180
        while True:
            try:
                reply = chance.choice(self._clients).request(method, path, **options)
                if reply.status_code != 503 or not self._faults:
                    assert reply.status_code in expected, f"{method} {path}: {reply.text}"
                    self.counts["requests"] += 1
                    return reply
            except httpx.TransportError:
                if not self._faults:
                    raise
            assert time.monotonic() < deadline, f"{method} {path} found no server"
            time.sleep(0.05)

    def _train(self, chance):
        seed, solver = chance.randrange(8), int(chance.random() < 0.3)
        fields = {"name": chance.choice("ab"), "solver": SOLVERS[solver]}
        if chance.random() < 0.2:
            fields["dataset"] = self._send(chance, "POST", "/datasets", [201], content=as_csv(rows(seed))).json()["id"]
            self._datasets.add(fields["dataset"])
        options = {"json": request(seed, **fields), "headers": {"Idempotency-Key": str(next(self._keys))}}
        model_id = self._send(chance, "POST", "/train", [202], **options).json()["id"]
        self._jobs[model_id] = seed, solver
        self._send(chance, "GET", f"/models/{model_id}?wait={1 if self._faults else 180}", [200, 404])

    def _predict(self, chance):
        for _ in range(10):
            # Until its first version is ready, a name cannot predict.
            expected = [200] if self.counts[name := chance.choice("ab")] else [200, 404, 409]
            reply = self._send(chance, "POST", f"/models/{name}/predict", expected, json={"data": PROBE})
            if reply.status_code == 200:
                self.counts[name] += 1
                self._check_prediction(reply)

    def _check_prediction(self, reply):
        if job := self._jobs.get(reply.json()["model"]):  # Its own acknowledgement may still be on the way.
            np.testing.assert_allclose(reply.json()["mean"], reference(*job).predict(PROBE).mean, rtol=1e-9)

    def _tidy(self, chance):
        name = chance.choice("ab")
        ready = self._send(chance, "GET", f"/models?name={name}&status=ready&limit=20", [200]).json()["models"]
        if len(ready) < 3:
            return
        model, action = chance.choice(ready[2:]), chance.randrange(5)
        if action == 0:
            self._send(chance, "PUT", f"/models/{name}/pin", [200], json={"version": model["version"]})
        elif action == 1:
            self._send(chance, "DELETE", f"/models/{name}/pin", [204])
        elif action == 2:
            self._send(chance, "POST", f"/models/{model['id']}/evaluate", [200], json={"data": PROBE})
        elif action == 3:
            self._send(chance, "GET", "/metrics", [200])
        elif model["id"] in self._jobs and not model["pinned"]:
            self._send(chance, "DELETE", f"/models/{model['id']}", [204, 404] if self._faults else [204])
            self._deleted.add(model["id"])
