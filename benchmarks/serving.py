"""Time our server beside Triton, KServe and MLServer. Usage: python -m benchmarks.serving DATA_FOLDER

It needs Linux, two cores and wrk. A ratio above 1 is in our favour, and a target is the least ratio that we aim for.
"""

import argparse
import io
import json
import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import httpx
import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks.environments import environment
from benchmarks.servers import calls
from benchmarks.servers.calls import Array, Call
from benchmarks.servers.launch import (
    ENVIRONMENT,
    HERE,
    KSERVE,
    MLSERVER,
    OURS,
    TRITON,
    TRITON_BATCHING,
    Server,
    peer_pythons,
    running,
)
from benchmarks.servers.load import Load, repeating, wrk
from glm_engine import Model
from service.jobs.results import fitted
from service.store.database import Database
from service.store.folders import Folders
from service.store.models import Fitted, attach, insert

RESULTS = Path(__file__).resolve().parent / "results" / "serving.json"
ROUNDS, SECONDS = 5, 2
RATE = "requests/s"
FACTORS = "ClaimNb ~ Area + C(VehPower) + VehBrand + VehGas + Region"
MOTOR = {"family": "poisson", "exposure": "Exposure"}
REFERENCE = MOTOR | {"formula": f"{FACTORS} + VehAge + DrivAge + BonusMalus + log(Density)"}
SPLINES = MOTOR | {"formula": f"{FACTORS} + bs(DrivAge, df=5) + ns(VehAge, df=4) + BonusMalus + log(Density)"}
FORMS = {
    OURS: (calls.native, calls.v2),
    KSERVE: (calls.v1, calls.v2),
    MLSERVER: (calls.v2,),
    TRITON: (calls.v2,),
    TRITON_BATCHING: (calls.v2,),
}


class Result(NamedTuple):
    work: str
    unit: str
    ours: float
    peer: str | None = None
    peer_value: float | None = None
    target: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.peer_value is None:
            return None
        return self.ours / self.peer_value if self.unit == RATE else self.peer_value / self.ours


class Problem(NamedTuple):
    """A 20-column logistic model's rows and labels."""

    rows: Array
    y: list[int]

    @staticmethod
    def seeded(count: int) -> "Problem":
        rng = np.random.default_rng(count)
        rows = rng.normal(size=(count, 20))
        return Problem(rows, (rows @ np.linspace(-0.5, 0.5, 20) > rng.logistic(size=count)).astype(int).tolist())

    def training(self, **fields: Any) -> Call:
        return training(family="bernoulli", X=self.rows.tolist(), y=self.y, **fields)


def training(**fields: Any) -> Call:
    return Call("/train?wait=300", calls.compact(fields))


def train(client: httpx.Client, call: Call) -> dict[str, Any]:
    document: dict[str, Any] = call.send(client).json()
    if document["status"] != "ready":
        raise RuntimeError(f"The fit ended as {document['status']}.")
    return document


def upload(client: httpx.Client, content: bytes) -> str:
    return str(Call("/datasets", content, {}).send(client).json()["id"])


def seconds_of(work: Callable[[], object], times: int) -> float:
    """The median time of `work`, after one run to warm up."""
    seconds = []
    for _ in range(times + 1):
        began = perf_counter()
        work()
        seconds.append(perf_counter() - began)
    return median(seconds[1:])


def store_models(folder: Path, policies: Path) -> Array:
    """Train what is served, and give the peers the logistic model's coefficients."""
    with running(OURS, folder, Call("/health/ready")) as server:
        plain = train(server.client, Problem.seeded(20_000).training(name="plain"))
        train(server.client, training(**SPLINES, name="motor", dataset=upload(server.client, policies.read_bytes())))
    theta = [coefficient["estimate"] for coefficient in plain["summary"]["coefficients"]]
    (folder / "theta.json").write_text(json.dumps(theta))
    return np.array(theta)


def measure(servers: dict[str, Server], cases: dict[Any, tuple[str, Call]]) -> dict[Any, Load]:
    """Each server on one core and wrk on another. The rounds are interleaved, so that drift touches all alike."""
    server_core, wrk_core = sorted(os.sched_getaffinity(0))[:2]
    for server in servers.values():
        server.hold_to(server_core)
    loads: dict[Any, list[Load]] = {key: [] for key in cases}
    for _ in range(ROUNDS):
        for key, (name, call) in cases.items():
            loads[key].append(wrk(servers[name].client, call, SECONDS, wrk_core))
    return {key: Load(*map(median, zip(*rounds, strict=True))) for key, rounds in loads.items()}


def throughput(folder: Path, policies: Path, theta: Array) -> Iterator[Result]:
    rows = Problem.seeded(1000).rows
    forms = [(name, form, count) for name in FORMS for form in FORMS[name] for count in (1, 1000)]
    forms += [(name, calls.binary, 1000) for name in (OURS, KSERVE, TRITON, TRITON_BATCHING)]
    forms.append((OURS, calls.arrow, 1000))
    cases: dict[Any, tuple[str, Call]] = {
        (name, form, count): (name, form(rows[:count])) for name, form, count in forms
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(name, folder, FORMS[name][0](rows[:1]))) for name in FORMS}
        for (_, _, count), (name, call) in cases.items():
            expected = 1 / (1 + np.exp(-theta[0] - rows[:count] @ theta[1:]))
            np.testing.assert_allclose(np.ravel(call.mean(call.send(servers[name].client))), expected, rtol=1e-9)
        policy = pyarrow.parquet.read_table(policies).slice(0, 1).to_pylist()[0]
        loads = measure(servers, cases | {"named": (OURS, calls.named(policy))})

    def against_fastest(work: str, form: Callable[[Array], Call], count: int, target: float | None) -> Iterator[Result]:
        rivals = [key for key in forms if key[0] != OURS and key[2] == count]
        if form not in (calls.binary, calls.arrow):
            rivals = [key for key in rivals if key[1] is not calls.binary]
        best, ours = max(rivals, key=lambda key: loads[key].rate), loads[OURS, form, count]
        peer = f"{best[0]}, {best[1].__name__}"
        yield Result(work, RATE, ours.rate, peer, loads[best].rate, target)
        if count == 1:
            yield Result(f"{work}, p99", "ms", ours.p99_ms, peer, loads[best].p99_ms, 1)

    yield from against_fastest("1 row", calls.native, 1, 1.5)
    yield from against_fastest("1 row, v2 protocol", calls.v2, 1, 1.5)
    yield from against_fastest("1,000 rows, JSON", calls.native, 1000, None)
    yield from against_fastest("1,000 rows, JSON, v2 protocol", calls.v2, 1000, None)
    yield from against_fastest("1,000 rows, binary tensor", calls.binary, 1000, 2.5)
    yield from against_fastest("1,000 rows, Arrow", calls.arrow, 1000, 1.5)
    plain = loads[OURS, calls.native, 1].rate
    yield Result("1 named row with factors, splines and exposure", RATE, loads["named"].rate, "our 1 row", plain, 0.5)


def start_up(folder: Path) -> Iterator[Result]:
    row = Problem.seeded(1).rows
    seconds: dict[str, list[float]] = {name: [] for name in FORMS if name != TRITON_BATCHING}
    for _ in range(ROUNDS):
        for name, times in seconds.items():
            with running(name, folder, FORMS[name][0](row)) as server:
                times.append(server.start_seconds)
    peer = min(seconds.keys() - {OURS}, key=lambda name: median(seconds[name]))
    yield Result("Start to first prediction", "s", median(seconds[OURS]), peer, median(seconds[peer]))


def training_times(client: httpx.Client, policies: Path, glum: Path) -> Iterator[Result]:
    small = Problem.seeded(1000).training()
    yield Result("/train?wait on 1,000 rows", "ms", 1e3 * seconds_of(lambda: train(client, small), 20), "limit", 50, 1)

    command = [glum, HERE / "glum_fit.py", policies]
    peer = json.loads(subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE).stdout)
    content = policies.read_bytes()

    def upload_and_train() -> None:
        deviance = train(client, training(**REFERENCE, dataset=upload(client, content)))["summary"]["deviance"]
        np.testing.assert_allclose(deviance, peer["deviance"], rtol=1e-7)

    ours = seconds_of(upload_and_train, 5)
    yield Result("Upload and train freMTPL2", "s", ours, "glum, the fit alone", median(peer["seconds"]), 1)


def interference(server: Server, policies: Path) -> Iterator[Result]:
    """Nothing is held to a core here: the server, its workers and wrk share the machine."""
    client, row, text = server.client, calls.native(Problem.seeded(1).rows), io.BytesIO()
    pyarrow.csv.write_csv(pyarrow.parquet.read_table(policies), text)
    fit = training(**REFERENCE, dataset=upload(client, policies.read_bytes()), penalty={"alpha": "cv", "l1_ratio": 1})

    def p99() -> float:
        return wrk(client, row, 5).p99_ms

    idle = p99()
    for work, background in {
        "a cross-validated fit": lambda: train(client, fit),
        "a CSV upload": lambda: client.delete(f"/datasets/{upload(client, text.getvalue())}").raise_for_status(),
    }.items():
        with repeating(background):
            busy = p99()
        yield Result(f"1 row during {work} of freMTPL2, p99", "ms", busy, "our idle p99", idle, 1 / 3)


def listing(client: httpx.Client, folder: Path, count: int = 10_000) -> Iterator[Result]:
    # One transaction fills the store in seconds, where as many imports would each wait for the disk.
    model = Fitted.of(fitted(Model.from_json(Call("/models/plain/export").send(client).content), None))
    database = Database(None, Folders(folder / "store").database)
    with database.write() as connection:
        for _ in range(count):
            insert(database, connection, model_id := secrets.token_hex(12), model.spec, status="ready")
            attach(connection, model_id, model)

    def list_all() -> None:
        seen, page = 0, "/models?limit=1000"
        while page:
            document = Call(page).send(client).json()
            seen, page = seen + len(document["models"]), document["next"]
        if seen < count:
            raise RuntimeError(f"Only {seen} of {count} models were listed.")

    yield Result(f"First page of {count:,} models", "ms", 1e3 * seconds_of(lambda: Call("/models").send(client), 20))
    yield Result(f"Every page of {count:,} models", "ms", 1e3 * seconds_of(list_all, 3))


def results(policies: Path) -> Iterator[Result]:
    peer_pythons()
    glum = environment("glum", "glum==3.4.1", "pandas", "pyarrow")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        yield from throughput(folder, policies, store_models(folder, policies))
        yield from start_up(folder)
        with running(OURS, folder, Call("/health/ready")) as server:
            yield from training_times(server.client, policies, glum)
            yield from interference(server, policies)
            yield from listing(server.client, folder)


def line(result: Result) -> str:
    def figure(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    text = f"{result.work:<54}{figure(result.ours):>8} {result.unit:<12}"
    if result.ratio is None or result.peer_value is None:
        return text
    text += f"{result.peer:<29}{figure(result.peer_value):>7}{result.ratio:>8.2f}"
    if result.target is None:
        return text
    verdict = "met" if result.ratio >= result.target else "MISSED"
    return f"{text}{result.target:>8.2f}  {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds fremtpl2.parquet")
    policies = (parser.parse_args().data / "fremtpl2.parquet").resolve(strict=True)
    print(f"{'Work':<54}{'Ours':>8} {'':<12}{'Peer':<29}{'':>7}{'Ratio':>8}{'Target':>8}")
    measured = []
    for result in results(policies):
        print(line(result), flush=True)
        measured.append({**result._asdict(), "ratio": result.ratio})
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps(measured, indent=2) + "\n")


if __name__ == "__main__":
    main()
