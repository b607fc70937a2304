"""The tables of docs/auto.md."""

import re
from pathlib import Path

from benchmarks.auto.problems import PROBLEMS
from benchmarks.publish import number, table

PAGE = Path(__file__).resolve().parents[2] / "docs" / "auto.md"
CONTENDERS = ["GLM", "auto", "LightGBM", "EBM", "t-boost"]


def gap_closed(found):
    if not {"GLM", "auto", "LightGBM"} <= found.keys():
        return ""
    plain, ours, boosted = (found[name]["deviance"] for name in ("GLM", "auto", "LightGBM"))
    return f"{(plain - ours) / (plain - boosted):.0%}" if boosted < plain else "no gap"


def cells(found, field, names, written):
    return [written(found[name][field]) if name in found else "" for name in names]


def accuracy(results):
    def row(name, found):
        deviances = cells(found, "deviance", CONTENDERS, "{:#.5g}".format)
        return [name, PROBLEMS[name].family, f"{found['rows']:,}", *deviances, gap_closed(found)]

    return table(["Data", "Family", "Rows", *CONTENDERS, "Gap closed"], (row(*pair) for pair in results.items()))


def guards(results):
    def row(name, found):
        change = found["auto"]["deviance"] / found["GLM"]["deviance"] - 1
        return [name, PROBLEMS[name].family, f"{found['rows']:,}", f"{change:+.1%}"]

    rows = (row(name, found) for name, found in results.items() if {"auto", "GLM"} <= found.keys())
    return table(["Data", "Family", "Rows", "Deviance against the plain GLM"], rows)


def times(results):
    rows = ([name, *cells(found, "seconds", CONTENDERS[1:], number)] for name, found in results.items())
    return table(["Data", *CONTENDERS[1:]], rows)


def publish(results):
    def of(*groups):
        return {
            name: results[name] for name, problem in PROBLEMS.items() if problem.group in groups and name in results
        }

    tables = {"seen": accuracy(of("design", "seen")), "unseen": accuracy(of("unseen")), "guards": guards(of("guards"))}
    tables["times"] = times(of("design", "seen", "unseen"))
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    PAGE.write_text(marked.sub(lambda at: f"<!-- {at[1]} -->\n{tables[at[1]]}\n<!-- end -->", PAGE.read_text()))
