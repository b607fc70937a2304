"""The store's guarantees, on SQLite and on PostgreSQL."""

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


def test_rows_of_the_first_revision_are_migrated_and_no_name_moves(connect):
    store, stored = connect(), Path(__file__).with_name("stored") / "store.sqlite"
    source, tables = sa.create_engine(f"sqlite:///file:{stored}?immutable=1&uri=true"), sa.MetaData()
    tables.reflect(source, only=["names", "models", "artifacts"])
    with source.connect() as old, store.database.write() as new:
        alembic = config.Config(attributes={"connection": new})
        alembic.set_main_option("script_location", "service.store:migrations")
        command.upgrade(alembic, "0001")
        for table in tables.sorted_tables:
            target = sa.Table(table.name, sa.MetaData(), autoload_with=new)
            new.execute(target.insert(), old.execute(table.select()).mappings().all())
    source.dispose()

    store.database.migrate()
    records, _ = store.models.page(10)
    assert {(model.name, model.version) for model in records if not model.converged} == {("never", 1), ("never", 2)}
    assert [store.models.resolve(name).version for name in ("taken", "never")] == [2, 2]
    store.models.delete("taken", keep=0)
    assert store.models.ready_versions("taken") == [2]
    assert store.queue.claim("pool")
