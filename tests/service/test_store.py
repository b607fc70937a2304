"""The store's guarantees, on SQLite and on PostgreSQL."""

import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from service.problems import Conflict, NotFound, Problem
from service.settings import Settings
from service.store import Store
from service.store.models import Fitted
from service.store.promotion import Outdated, Verdict
from service.store.queue import Idempotency, Small
from service.store.schema import REVISION, metadata
from tests.service.running import until

FITTED = Fitted({"family": "poisson"}, {"findings": []}, {"model": b"{}", "curvature": bytes(range(256))})


@pytest.fixture(params=["sqlite", "postgresql"])
def connect(request, tmp_path):
    """Each call gives what another process would have."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    stores = []

    def connect():
        stores.append(Store(Settings(data_dir=tmp_path, database_url=url, max_queue=50)))
        return stores[-1]

    yield connect
    for store in stores:
        store.database.engine.dispose()


@pytest.fixture
def store(connect):
    store = connect()
    store.database.migrate()
    return store


def submit(store, name=None, idempotency=None, **task):
    return store.queue.submit(store.folders.new_work().name, {"name": name}, task, idempotency)


def at_once(connect, work, count=6):
    stores, gate = [connect() for _ in range(count)], threading.Barrier(count)

    def run(store):
        gate.wait()
        return work(store)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, stores))


def test_migrations_build_the_schema(store):
    with store.database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []


def test_a_store_from_a_newer_release_is_refused(store):
    with store.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Problem, match="newer"):
        store.database.migrate()


def test_versions_never_collide_and_each_job_is_claimed_once(store, connect):
    ids = [job for jobs in at_once(connect, lambda own: [submit(own, "m") for _ in range(8)]) for job in jobs]
    assert sorted(store.models.get(job).version for job in ids) == list(range(1, 49))
    claimed = at_once(connect, lambda own: [claim.id for claim in iter(lambda: own.queue.claim("pool"), None)])
    assert sorted(job for jobs in claimed for job in jobs) == sorted(ids)


def test_the_queue_s_length_and_idempotency_hold_in_a_race(store, connect):
    assert len(set(at_once(connect, lambda own: submit(own, "m", Idempotency("key", "body"))))) == 1

    def fill(own):
        with pytest.raises(Problem, match="full"):
            list(iter(lambda: submit(own), None))

    at_once(connect, fill)
    assert store.queue.depths() == {"queued": 50, "running": 0}


def test_only_the_latest_claim_can_finish_a_job_and_only_once(store):
    job = submit(store)
    stale = store.queue.claim("dead")
    assert store.queue.retire("dead") == 1
    fresh = store.queue.claim("living")
    assert not store.queue.report(stale, {})
    assert not store.queue.finish(stale, Problem(422, "late"), {}, 1)
    assert store.queue.finish(fresh, FITTED, {}, 1)
    assert not store.queue.finish(fresh, FITTED, {}, 1)
    assert store.models.artifact(job, "curvature") == bytes(range(256))
    assert sum(store.queue.fit_times("ready")[0]) == 1
    store.models.delete(job)
    with pytest.raises(NotFound):
        store.models.artifact(job, "curvature")


def test_a_cancelled_job_stays_cancelled(store):
    job = submit(store)
    claim = store.queue.claim("pool")
    store.models.cancel(job)
    store.queue.release(claim, 1)
    assert not store.queue.finish(claim, FITTED, {}, 1)
    assert store.models.resolve(job).status == "cancelled"


def test_a_pool_gives_up_a_claim_that_it_never_heard_of(store):
    known, unknown = submit(store), submit(store)
    store.queue.claim("pool"), store.queue.claim("pool")
    assert list(store.queue.renew("pool", 2, [known])) == ["pool"]
    assert [store.models.resolve(job).status for job in (known, unknown)] == ["running", "queued"]
    assert store.queue.living_workers() == 2


def test_a_job_holds_its_data_set(store):
    file = store.folders.new_work() / "rows"
    file.write_bytes(b"rows")
    dataset = store.datasets.add(file.parent.name, file, {"rows": 1}).id
    job = submit(store, dataset=dataset)
    with pytest.raises(Conflict):
        store.datasets.delete(dataset)
    store.models.cancel(job)
    store.datasets.delete(dataset)
    assert not list(store.folders.datasets.iterdir())
    with pytest.raises(NotFound):
        submit(store, dataset=dataset)


@pytest.mark.parametrize("reference", ["", "\0", "m@", "m@0", "m@" + "9" * 30, "m@1@1", "%", "m' OR '1'='1", "M"])
def test_odd_references_name_nothing(store, reference):
    submit(store, "m")
    for look_up in (store.models.resolve, store.datasets.get):
        with pytest.raises(NotFound):
            look_up(reference)


def test_the_sweep_spares_what_may_be_in_use(store):
    waiting, ended = submit(store), submit(store)
    store.models.cancel(ended)
    (store.folders.work / ended).mkdir()
    in_flight, abandoned = store.folders.new_work(), store.folders.new_work()
    for folder in (abandoned, store.folders.work / waiting):
        os.utime(folder, (0, 0))
    store.queue.sweep()
    assert {folder.name for folder in store.folders.work.iterdir()} == {waiting, in_flight.name}


def test_processes_that_start_together_migrate_once(connect):
    store = connect()
    code = (
        "from service.settings import Settings; from service.store import Store; Store(Settings()).database.migrate()"
    )
    url = store.database.engine.url.render_as_string()
    environment = os.environ | {"GLM_DATA_DIR": str(store.folders.root), "GLM_DATABASE_URL": url}
    processes = [subprocess.Popen([sys.executable, "-c", code], env=environment) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert store.models.page(1) == ([], None)


def test_postgres_tells_other_machines_of_a_change(postgres, tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=postgres.new_database())
    here, there = Store(settings), Store(settings)
    here.database.migrate()
    there.database.listen()
    until(lambda: submit(here) and there.changes.count)


def test_small_jobs_are_tried_untried_first_and_keep_their_place(store):
    def sized(size, **task):
        folder = store.folders.new_work()
        (folder / "rows").write_bytes(bytes(size))
        return store.queue.submit(folder.name, {}, task, None)

    jobs = [sized(1000), sized(0, source={"files": "*.parquet"}), sized(50), sized(5)]
    tried = []
    while claim := store.queue.claim("pool", Small(input_bytes=100, attempts=1)):
        tried.append(claim.id)
        store.queue.release(claim, claim.deaths)
    assert tried == [jobs[3], jobs[2]] * 2
    assert [store.queue.claim("pool").id for _ in jobs] == jobs


@pytest.fixture
def first_revision(connect):
    """A store with the rows that release 0.1.0 wrote, not yet migrated. It has one queued job."""
    store, stored = connect(), Path(__file__).with_name("stored") / "store.sqlite"
    source, tables = sa.create_engine(f"sqlite:///file:{stored}?immutable=1&uri=true"), sa.MetaData()
    tables.reflect(source, only=["names", "models", "artifacts"])
    with source.connect() as old, store.database.write() as new:
        alembic = config.Config(attributes={"connection": new})
        alembic.set_main_option("script_location", "service.store:migrations")
        command.upgrade(alembic, "0001")
        for table in tables.sorted_tables:
            for row in old.execute(table.select().order_by(*table.primary_key)).mappings():
                add_row(new, table.name, **{name: row[name] for name in row if name != "position"})
    source.dispose()
    return store


def add_row(connection, table, **values):
    target = sa.Table(table, sa.MetaData(), autoload_with=connection)
    connection.execute(target.insert(), {name: value for name, value in values.items() if value is not None})


def test_rows_of_the_first_revision_are_migrated_and_no_name_moves(first_revision):
    store, artifacts = first_revision, sa.text("SELECT count(*) FROM artifacts")
    (before,) = store.database.read(artifacts)
    store.database.migrate()
    assert store.database.read(artifacts) == [before]
    records, _ = store.models.page(10)
    assert {(model.name, model.version) for model in records if not model.converged} == {("never", 1), ("never", 2)}
    assert [store.models.resolve(name).version for name in ("taken", "never")] == [2, 2]
    store.models.delete("taken", keep=0)
    assert store.models.ready_versions("taken") == [2]
    assert store.database.read(artifacts)[0][0] < before[0]


def test_jobs_of_the_first_revision_keep_their_state_and_their_order(first_revision):
    store, problem = first_revision, Problem(422, "It diverged.").document()
    running, failed, imported = (str(digit) * 24 for digit in (1, 2, 3))
    common = {"spec": {}, "progress": {}, "attempts": 0, "deaths": 0, "created_at": 5}
    with store.database.write() as connection:
        held = {"owner": "old", "attempts": 2, "deaths": 1, "idempotency_key": "key", "fingerprint": "body"}
        add_row(connection, "models", **common | held, id=running, status="running", task={"name": None})
        add_row(connection, "models", **common, id=failed, status="failed", task={}, problem=problem, finished_at=7)
        add_row(connection, "models", **common, id=imported, status="ready", headline={"findings": []})
    store.database.migrate()

    assert store.queue.depths() == {"queued": 1, "running": 1}
    assert store.queue.admit(Idempotency("key", "body")) == running
    records = [store.models.get(model) for model in (failed, imported)]
    states = [(record.status, record.problem, record.progress, record.finished_at) for record in records]
    assert states == [("failed", problem, {}, 7), ("ready", None, {}, 5)]
    assert imported not in [job.id for job in store.jobs.page(100)[0]]

    new = submit(store)
    assert "old" in store.queue.renew("pool", 1, [])
    assert store.queue.retire("old") == 1
    first, second, third = iter(lambda: store.queue.claim("pool"), None)
    assert (first.kind, second, third.id) == ("fit", (running, "fit", 3, 1, {"name": None}), new)
    assert store.queue.finish(second, FITTED, {}, 1)
    assert store.models.resolve(running).status == "ready"


def version(store, name="m"):
    submit(store, name)
    return store.queue.claim("pool")


def promote(store, claim, against, passed=True):
    assert store.queue.finish(claim, FITTED, {}, 1, Verdict(against and against.id, passed, "Because.", {}))
    return store.models.get(claim.id).promotion["promoted"]


def test_of_versions_compared_with_the_same_one_only_one_is_promoted(store, connect):
    first = version(store)
    assert promote(store, first, None)
    claims = [version(store) for _ in range(6)]

    def race(own):
        with contextlib.suppress(Outdated):
            return promote(own, claim := claims.pop(), first) and claim

    (winner,) = filter(None, at_once(connect, race))
    assert store.models.resolve("m").id == winner.id
    assert store.queue.depths()["running"] == 5


def test_a_name_follows_promotions_in_the_order_in_which_they_were_decided(store):
    one, two, three, four, five = (version(store) for _ in range(5))
    assert [promote(store, *pair) for pair in [(three, None), (two, three), (one, two)]] == [True] * 3
    assert not promote(store, five, one, passed=False)
    assert store.models.resolve("m").version == 1
    store.models.delete("m@1")
    assert store.models.resolve("m").version == 2
    store.queue.finish(four, FITTED, {}, 1)
    assert store.models.resolve("m").version == 4

    store.models.pin("m", 5)
    assert not promote(store, version(store), five)
    store.models.pin("m", None)
    assert store.models.resolve("m").version == 4
    for number in (2, 3, 4):
        store.models.delete(f"m@{number}")
    with pytest.raises(Conflict, match="none that is left was promoted"):
        store.models.resolve("m")
