"""SQL expressions laid out as one statement, within what every database can parse.

SQL has no variables. A model of ordinary size repeats what it uses twice, and so is a plain SELECT … FROM data.
A larger one works such parts out as further columns, step by step, in a subquery that stands in for `data`.
"""

import math
from collections import Counter
from dataclasses import dataclass

from glm_engine.errors import InputError
from glm_engine.export.nodes import ordered

MAX_CHARACTERS = 50_000_000
MAX_COLUMNS = 1600
_PLAIN_CHARACTERS = 100_000
# In older SQLite the parser has a stack of 100 entries. The statement, a leaf and one more fragment need the rest.
_MAX_DEPTH = 46
# An OFFSET keeps a planner from copying a column's expression back into each use. SQLite wants a LIMIT with it.
_FENCE = f"LIMIT {2**62 - 1} OFFSET 0"


@dataclass(eq=False, slots=True)
class Fragment:
    parts: "list[Sql]"
    depth: int
    """How many entries its own syntax can have on a parser's stack when one of its parts begins."""

    @property
    def operands(self) -> "list[Fragment]":
        return [part for part in self.parts if isinstance(part, Fragment)]


Sql = str | Fragment


def statement(outputs: dict[str, Fragment], columns: list[str]) -> str:
    fragments = ordered(list(outputs.values()))
    steps, size = _plan(fragments, math.inf)
    if len(outputs) == 1 and not steps and size <= _PLAIN_CHARACTERS and len(columns) <= MAX_COLUMNS:
        return _written(fragments, steps, outputs, columns)
    for repeats in (200, 20_000):
        steps, size = _plan(fragments, repeats)
        if size <= MAX_CHARACTERS and len(columns) + len(steps) <= MAX_COLUMNS:
            return _written(fragments, steps, outputs, columns)
    if size > MAX_CHARACTERS:
        raise refusal(f"this model in {MAX_CHARACTERS} characters")
    raise refusal(f"this model in the {MAX_COLUMNS} columns that PostgreSQL allows")


def refusal(what: str) -> InputError:
    return InputError(f"SQL cannot express {what}. Export the model as JSON or ONNX, or change that and train again.")


def _plan(fragments: list[Fragment], repeats: float) -> tuple[dict[Fragment, int], int]:
    """In which step each fragment becomes a column, if it would repeat more characters than this or nest too deep.

    Also the length of it all.
    """
    uses = Counter(operand for fragment in fragments for operand in fragment.operands)
    steps: dict[Fragment, int] = {}
    found: dict[Fragment, tuple[int, int, int]] = {}
    total = 0
    for fragment in fragments:
        size = depth = step = 0
        for at, part in enumerate(fragment.parts):
            own_size, own_depth, own_step = (len(part), 0, 0) if isinstance(part, str) else found[part]
            leading = at == 1 and fragment.parts[0] == "("
            size, step = size + own_size, max(step, own_step)
            depth = max(depth, own_depth + (1 if leading else fragment.depth))
        found[fragment] = size, depth, step
        if not uses[fragment]:
            total += size
        elif size * (uses[fragment] - 1) > repeats or depth > _MAX_DEPTH:
            total += size
            steps[fragment] = step + 1
            found[fragment] = 12, 0, step + 1
    return steps, total


def _written(
    fragments: list[Fragment], steps: dict[Fragment, int], outputs: dict[str, Fragment], columns: list[str]
) -> str:
    prefix = "glm_"
    while any(name.lower().startswith(prefix) for name in columns):
        prefix += "_"
    text: dict[Fragment, str] = {}
    selected: dict[int, list[str]] = {}
    for fragment in fragments:
        text[fragment] = "".join(part if isinstance(part, str) else text[part] for part in fragment.parts)
        if fragment in steps:
            name = f"{prefix}{len(text)}"
            selected.setdefault(steps[fragment], []).append(f"{text[fragment]} AS {name}")
            text[fragment] = name
    source, tables = "data", []
    for step, added in sorted(selected.items()):
        tables.append(f"step_{step} AS (SELECT *,\n  " + ",\n  ".join(added) + f"\n  FROM {source} {_FENCE})")
        source = f"step_{step} AS data"
    if tables:
        source = "(WITH\n" + ",\n".join(tables) + f"\nSELECT * FROM {source}) AS data"
    return (
        "SELECT\n  " + ",\n  ".join(f"{text[mean]} AS {name}" for name, mean in outputs.items()) + f" FROM {source}\n"
    )
