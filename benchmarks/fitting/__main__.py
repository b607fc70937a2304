"""Run each problem's contenders in turn, print the table, and keep the figures."""

import argparse
import json
import math
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.fitting.catalogue import BENCHMARKS
from benchmarks.fitting.worker import LONGEST_FIT_SECONDS, OURS, Unfinished, Worker

RESULTS = Path(__file__).resolve().parent.parent / "results" / "fitting.json"
# A fit that has run this many times as long as the fastest peer's cannot be the fastest, and is stopped.
HOPELESS = 4
# But a fit is never stopped sooner than this, since letting it finish costs little.
SHORTEST_LIMIT_SECONDS = 5
# A peer that misses the check tries again, with its default tolerance multiplied by each of these.
TIGHTENINGS = (1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
# A shared machine's speed drifts. So we, and each peer that is within this factor of the fastest, take further turns.
CLOSE = 1.5
FURTHER_TURNS = 2
# A peer's fit that takes longer than this has averaged over the brief swings already, and is timed once.
LONG_FIT_SECONDS = 10


def fastest_seconds(peers):
    return min((run["seconds"] for run in peers.values() if run.get("passed")), default=math.inf)


def time_limit(peers):
    return min(max(HOPELESS * fastest_seconds(peers), SHORTEST_LIMIT_SECONDS), LONGEST_FIT_SECONDS)


def qualify(worker, check, our_answer, limit):
    """A peer's run at the loosest tolerance that passes the check. It retries until it has used up its limit."""
    run, spent = {}, 0
    for tightening in TIGHTENINGS:
        try:
            seconds, answer = worker.turn(tightening, limit)
        except Unfinished as reason:
            return run | {"note": str(reason)}
        passed = check.accepts(answer, our_answer)
        run = {"seconds": seconds, "answer": answer, "tightening": tightening, "passed": passed}
        spent += seconds
        if passed or spent > limit:
            break
    return run


def run_contenders(folder, problem_name):
    """Our run, and each peer's by name. Only one process works at a time."""
    benchmark, peers = BENCHMARKS[problem_name], {}
    with ExitStack() as stack:

        def start(name):
            return stack.enter_context(closing(Worker(folder, problem_name, name)))

        workers = {OURS: start(OURS)}
        seconds, answer = workers[OURS].turn()
        ours = {"seconds": seconds, "answer": answer, "tightening": 1}
        for name in benchmark.peers:
            workers[name] = start(name)
            peers[name] = qualify(workers[name], benchmark.check, answer, time_limit(peers))
            print(f"  {problem_name}: {name}: {peers[name]}", file=sys.stderr, flush=True)
            if not peers[name].get("passed"):
                workers[name].close()

        near = min(CLOSE * fastest_seconds(peers), LONG_FIT_SECONDS)
        finalists = {OURS: ours} | {
            name: run for name, run in peers.items() if run.get("passed") and run["seconds"] < near
        }
        for _ in range(FURTHER_TURNS):
            for name, run in finalists.items():
                seconds, _ = workers[name].turn(run["tightening"])
                run["seconds"] = min(run["seconds"], seconds)
    return ours, peers


def measure(folder, problem_name):
    benchmark = BENCHMARKS[problem_name]
    ours, peers = run_contenders(folder, problem_name)
    answers = {name: run["answer"] for name, run in peers.items() if "answer" in run}
    passed = {name: run["seconds"] for name, run in peers.items() if run.get("passed")}
    peer = min(passed, key=passed.get, default=None)
    return {
        "problem": problem_name,
        "work": benchmark.title,
        "unit": "s",
        "ours": ours["seconds"],
        "peer": peer,
        "peer_value": passed.get(peer),
        "ratio": passed[peer] / ours["seconds"] if peer else None,
        "target": benchmark.target,
        "fault": benchmark.check.fault(ours["answer"], answers) or (None if peer else "no peer passed the check"),
        "runs": {OURS: ours} | peers,
    }


def save(row):
    """In place of this problem's earlier row."""
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    rows = {each["problem"]: each for each in [*earlier, row]}
    ordered = [rows[name] for name in BENCHMARKS if name in rows]
    RESULTS.write_text(json.dumps(ordered, indent=1, ensure_ascii=False) + "\n")


def compare(folder, problem_names):
    faults = []
    for name in problem_names:
        try:
            row = measure(folder, name)
        except Unfinished as reason:
            faults.append(f"{name}: {reason}")
            continue
        save(row)
        if row["peer"]:
            print("{work:42} {ours:8.4f} s  {peer:32} {peer_value:8.4f} s  {ratio:5.1f}×".format(**row), flush=True)
        if row["fault"]:
            faults.append(f"{name}: {row['fault']}")
    if faults:
        sys.exit("\n".join(faults))


def time_ours(folder, problem_names):
    for name in problem_names:
        with closing(Worker(folder, name, OURS)) as worker:
            seconds, answer = min(worker.turn() for _ in range(1 + FURTHER_TURNS))
        print(f"{BENCHMARKS[name].title:42} {seconds:8.4f} s  answer: {answer}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting")
    parser.add_argument("folder", help="the data folder")
    parser.add_argument("problems", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--ours", action="store_true", help="time our side alone, and save nothing")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.problems if name not in BENCHMARKS]:
        parser.error(f"no such problem: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}")
    run = time_ours if arguments.ours else compare
    run(arguments.folder, arguments.problems or BENCHMARKS)


if __name__ == "__main__":
    main()
