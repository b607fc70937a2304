import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from service.predict.cache import ModelCache
from service.problems import NotFound, Unavailable
from service.settings import Settings
from service.store import Store

# Every process must see a change within this time.
SECOND = 1.0


def line(name, slope):
    return {"family": "gaussian", "name": name, "X": [[0], [1], [2], [3]], "y": [0, slope, 2 * slope, 3 * slope]}


def slope(client, ref):
    reply = client.post(f"/models/{ref}/predict", json={"X": [[1]]})
    return round(reply.json()["mean"][0]) if reply.is_success else reply.status_code


def test_a_process_sees_its_own_changes_at_once(client, train):
    first = train(**line("own", 1))
    assert slope(client, "own") == 1
    train(**line("own", 2))
    assert [slope(client, ref) for ref in ("own", "own@1", first["id"])] == [2, 1, 1]
    client.put("/models/own/pin", json={"version": 1})
    assert slope(client, "own") == 1
    client.delete("/models/own/pin")
    assert slope(client, "own") == 2
    client.delete("/models/own@2")
    assert [slope(client, "own"), slope(client, "own@2")] == [1, 404]
    client.delete("/models/own@1")
    assert [slope(client, "own"), slope(client, first["id"])] == [404, 404]


def test_every_process_sees_a_change_within_a_second(start_server):
    server = start_server(workers=2)
    # A second server on the store gets no announcement from the first.
    other = start_server(data_dir=server.data_dir, fit_workers=0)

    def slopes():
        time.sleep(SECOND)
        with httpx.Client(base_url=server.url, headers={"Connection": "close"}, trust_env=False, timeout=60) as fresh:
            return {slope(other.client, "all"), *(slope(fresh, "all") for _ in range(12))}

    server.train(**line("all", 1))
    assert slopes() == {1}
    server.train(**line("all", 2))
    assert slopes() == {2}
    server.client.put("/models/all/pin", json={"version": 1})
    assert slopes() == {1}
    for path in ("all/pin", "all@1", "all@2"):
        server.client.delete(f"/models/{path}")
    assert slopes() == {404}


def test_swapping_versions_under_load_drops_no_request(server):
    server.train(**line("swapped", 1))
    done = threading.Event()

    def load():
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            seen = [slope(client, "swapped")]
            while not done.is_set():
                seen.append(slope(client, "swapped"))
            return [*seen, slope(client, "swapped")]

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load) for _ in range(4)]
        try:
            for version in range(2, 12):
                server.train(**line("swapped", version))
                assert server.client.delete(f"/models/swapped@{version - 1}").status_code == 204
        finally:
            done.set()
    for seen in (running.result() for running in loads):
        assert seen == sorted(seen)
        assert seen[-1] == 11


class Watched:
    """A cache on the shared server's store, whose database can be made to fail or hang."""

    def __init__(self, server, monkeypatch, **settings):
        settings = Settings(data_dir=server.data_dir, **settings)
        self.store, self.loads, self.fault = Store(settings), [], None
        self.cache = ModelCache(self.store, settings)
        resolve, artifact = self.store.models.resolve, self.store.models.artifact

        def faulty(ref):
            return (self.fault or resolve)(ref)

        def counted(model_id, kind):
            self.loads += [model_id] if kind == "model" else []
            return artifact(model_id, kind)

        monkeypatch.setattr(self.store.models, "resolve", faulty)
        monkeypatch.setattr(self.store.models, "artifact", counted)

    async def ids(self, *refs):
        return [(await self.cache.get(ref)).id for ref in refs]


@pytest.fixture(scope="module")
def three(train):
    return [train(**line("three", version))["id"] for version in (1, 2, 3)]


def test_requests_share_one_load_and_the_least_recently_used_model_leaves(server, monkeypatch, three):
    async def scenario():
        size = (await Watched(server, monkeypatch).cache.get(three[0])).size
        watched = Watched(server, monkeypatch, cache_bytes=int(2.5 * size))
        a, b, c = three
        await asyncio.gather(*(watched.ids(ref) for ref in [a, "three@1"] * 5))
        await watched.ids(b, a, c, a, b)
        assert watched.loads == [a, b, c, b]

    asyncio.run(scenario())


def test_loaded_models_outlast_a_database_that_fails_or_hangs(server, monkeypatch, three):
    watched, released = Watched(server, monkeypatch), threading.Event()

    def fail(ref):
        raise Unavailable("The database is down.")

    def hang(ref):
        released.wait()
        fail(ref)

    def deleted(ref):
        raise NotFound("It is gone.")

    async def scenario():
        await watched.ids("three")
        for watched.fault in (fail, hang):
            watched.store.changes.count += 1
            assert await watched.ids("three", "three") == [three[2]] * 2
        released.set()
        assert await watched.ids("three@3", three[2]) == [three[2]] * 2
        with pytest.raises(Unavailable):
            await watched.ids("three@1")
        watched.fault = deleted
        watched.store.changes.count += 1
        with pytest.raises(NotFound):
            await watched.ids("three")

    try:
        asyncio.run(scenario())
    finally:
        released.set()
