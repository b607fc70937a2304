"""Nodes as SQL expressions that mean the same in SQLite, DuckDB and PostgreSQL.

PostgreSQL and DuckDB end the whole query at a value outside a function's domain, so each function guards itself.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from glm_engine.data.columns import Label
from glm_engine.errors import quote
from glm_engine.export.nodes import LARGEST, Intervals, LabelColumn, Node, NumberColumn, ordered
from glm_engine.export.statement import Fragment, Sql, refusal, statement

_OVERFLOW = math.log(LARGEST)
_TEMPLATES = {
    "-": "({0} - {1})",
    "*": "({0} * {1})",
    "/": "({0} / NULLIF({1}, 0))",
    "<": "{0} < {1}",
    "<=": "{0} <= {1}",
    "otherwise": "coalesce({0}, {1})",
    "abs": "abs({0})",
    "round": "round({0})",
    "floor": "floor({0})",
    "sin": f"CASE WHEN abs({{0}}) <= {LARGEST} THEN sin({{0}}) END",
    "asin": "CASE WHEN abs({0}) <= 1 THEN asin({0}) END",
    "acos": "CASE WHEN abs({0}) <= 1 THEN acos({0}) END",
    "atan": "atan({0})",
    "log": "CASE WHEN {0} > 0 THEN ln({0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "exp": f"CASE WHEN {{0}} BETWEEN -700 AND {_OVERFLOW}e0 THEN exp({{0}}) WHEN {{0}} < 0 THEN 0e0 END",
    "finite": f"CASE WHEN abs({{0}}) <= {LARGEST} THEN {{0}} END",
    "^": "CASE WHEN {0} = 0 THEN CASE WHEN {1} > 0 THEN 0e0 WHEN {1} = 0 THEN 1e0 END"
    " WHEN {0} < 0 AND {1} <> round({1}) THEN NULL WHEN {1} * ln(abs({0})) < -700 THEN 0e0"
    " WHEN {1} * ln(abs({0})) < 709.78 THEN power({0}, {1}) END",
}
# Without a branch of this type, PostgreSQL would calculate in decimals.
_OR_NULL = " ELSE CAST(NULL AS FLOAT8) END"
_CHAIN = 32
_CASE_DEPTH, _BRACKET_DEPTH = 6, 3
_POSTGRES_NAME_BYTES = 63


def query(means: list[Node], columns: list[str], classes: Sequence[Label] | None) -> str:
    _require_distinct(columns)
    written: dict[Node, Sql] = {}
    for node in ordered(means):
        written[node] = "" if node.op in ("level", "interval", "combination") else _translate(node, written)
    names = [_quoted(f"mean[{label}]", '"') for label in classes] if classes and len(means) > 1 else ["mean"]
    return statement({name: Fragment([written[mean]], 0) for name, mean in zip(names, means, strict=True)}, columns)


def _translate(node: Node, written: dict[Node, Sql]) -> Sql:
    op, operands = node.op, [written[operand] for operand in node.operands]
    if operands and all(operand.op == "constant" for operand in node.operands):
        operands = [f"CAST({operand} AS FLOAT8)" for operand in operands]
    match op:
        case "constant":
            return _literal(node.data)
        case "number":
            return _number(node.data)
        case "readable":
            return _readable(node.operands[0].data)
        case "present":
            return _present(node.operands[0].data)
        case "lookup":
            return _lookup(node.operands, node.data, written)
        case "dot":
            return _chain([Fragment([_literal(w), " * ", x], 2) for w, x in zip(node.data, operands, strict=True)], "+")
        case "+" | "all":
            return _chain(operands, "AND" if op == "all" else op)
        case "cases":
            typed = any(value.op != "constant" for value in node.operands[1::2])
            return _case(["CASE"], list(zip(operands[::2], operands[1::2], strict=True)), " END" if typed else _OR_NULL)
        case "finite" if node.operands[0].op == "exp":
            return operands[0]
        case "/" if node.operands[1].op == "constant" and node.operands[1].data:
            return _filled("({0} / {1})", operands)
        case "^" if node.operands[0].op == "number" and node.operands[1].data == 2:
            return _filled("({0} * {0})", operands)
        case "^":
            operands = [_filled("CAST({0} AS FLOAT8)", [operand]) for operand in operands]
    return _filled(_TEMPLATES[op], operands)


def _filled(template: str, operands: Sequence[Sql]) -> Fragment:
    pieces = re.split(r"\{(\d)\}", template)
    parts = [operands[int(piece)] if at % 2 else piece for at, piece in enumerate(pieces)]
    return Fragment(parts, _CASE_DEPTH * template.count("CASE") + _BRACKET_DEPTH * template.count("("))


def _chain(operands: Sequence[Sql], sign: str) -> Sql:
    """In groups, because a database's limit on depth counts every link of a chain."""
    if len(operands) == 1:
        return operands[0]
    if len(operands) > _CHAIN:
        return _chain([_chain(operands[at : at + _CHAIN], sign) for at in range(0, len(operands), _CHAIN)], sign)
    between = f"\n    {sign} " if len(operands) > 2 else f" {sign} "
    return Fragment(["(", *[part for operand in operands for part in (between, operand)][1:], ")"], _BRACKET_DEPTH)


def _case(opening: list[Sql], branches: Sequence[tuple[Sql, Sql]], ending: str) -> Fragment:
    parts = [part for test, value in branches for part in (" WHEN ", test, " THEN ", value)]
    return Fragment([*opening, *parts, ending], _CASE_DEPTH)


def _lookup(keys: Sequence[Node], table: Any, written: dict[Node, Sql]) -> Sql:
    if not keys:
        return _literal(table)
    key, values = keys[0], [_lookup(keys[1:], part, written) for part in table]
    if key.op == "combination":
        return _by_combination(key.operands, key.data.sizes, dict(zip(key.data.cells, values, strict=True)), written)
    return _by_key(key, dict(enumerate(values)), written)


def _by_combination(keys: Sequence[Node], sizes: list[int], values: dict[int, Sql], written: dict[Node, Sql]) -> Sql:
    """One CASE within another, with branches only for the combinations that have a value."""
    if len(keys) > 1:
        within: dict[int, dict[int, Sql]] = defaultdict(dict)
        for cell, value in values.items():
            within[cell % sizes[0]][cell // sizes[0]] = value
        values = {code: _by_combination(keys[1:], sizes[1:], own, written) for code, own in within.items()}
    return _by_key(keys[0], values, written)


def _by_key(key: Node, values: dict[int, Sql], written: dict[Node, Sql]) -> Sql:
    if key.op == "interval":
        return _by_interval(written[key.operands[0]], key.data, values)
    return _by_level(key.data, values)


def _by_interval(x: Sql, intervals: Intervals, values: dict[int, Sql]) -> Sql:
    sign = "<=" if intervals.closed_right else "<"
    tests: list[Sql] = [Fragment([x, f" {sign} {_literal(edge)}"], 0) for edge in intervals.breaks]
    chosen = [values.get(code, "NULL") for code in intervals.codes]
    return _case(["CASE"], list(zip([*tests, "TRUE"], chosen, strict=True)), _OR_NULL)


def _by_level(levels: LabelColumn, values: dict[int, Sql]) -> Sql:
    subject = column = _column(levels.column)
    if levels.text:
        # A column's collation may take north for NORTH. In SQLite, any operator sheds it.
        subject = f"CAST({column} AS TEXT) " + _by_database(sqlite="|| ''", others='COLLATE "C"')
    elif levels.is_flag:
        subject = _flag(column)
    branches = [(_label(label), value) for code, value in values.items() for label in levels.spellings.get(code, ())]
    found = _case([f"CASE {subject}"], branches, _OR_NULL) if branches else "NULL"
    if levels.missing not in values:
        return found
    missing = f"{column} IS NULL" if levels.text else _is_missing(column)
    return _case(["CASE"], [(missing, values[levels.missing]), ("TRUE", found)], _OR_NULL)


def _present(levels: LabelColumn) -> str:
    column = _column(levels.column)
    if levels.text:
        return f"{column} IS NOT NULL"
    return _readable(NumberColumn(levels.column, flag=levels.is_flag))


def _number(source: NumberColumn) -> str:
    column = _column(source.column)
    value = _flag(column) if source.flag else f"CAST({column} AS FLOAT8)"
    if source.time:
        value = _days(column)
    return (
        value
        if source.fill is None
        else f"CASE WHEN {_is_missing(column)} THEN {_literal(source.fill)} ELSE {value} END"
    )


def _readable(source: NumberColumn) -> str:
    """SQLite casts any text to a number, but sorts what does not read as one above all numbers."""
    column = _column(source.column)
    if source.time:
        return f"abs({_number(source)}) <= {LARGEST}"
    if source.flag:
        return f"{_number(source)} IS NOT NULL"
    finite = f"{column} BETWEEN CAST(-{LARGEST} AS FLOAT8) AND CAST({LARGEST} AS FLOAT8)"
    return finite if source.fill is None else f"({finite} OR {_is_missing(column)})"


def _days(column: str) -> str:
    """SQLite keeps times as text, and would take a number for a Julian day. It counts whole milliseconds."""
    opening = _by_database(sqlite="round((julianday(", others="CAST(extract(epoch FROM")
    closing = _by_database(sqlite=") - 2440587.5) * 864e5) / 864e5", others=") AS FLOAT8) / 864e2")
    return f"CASE WHEN CAST({column} AS TEXT) LIKE '____-__-__%' THEN {opening}{column} {closing}END"


def _by_database(sqlite: str, others: str) -> str:
    """Comments nest in DuckDB and PostgreSQL but not in SQLite, so each reads only its own part.

    No user's text may go in here, since it could end a comment.
    """
    return f"/* /* */ {sqlite} -- */ {others}\n  "


def _flag(column: str) -> str:
    """A number or a boolean. PostgreSQL has no cast that takes both, except to text."""
    text = f"CAST({column} AS TEXT)"
    return (
        f"CASE WHEN {text} = 'true' THEN 1e0 WHEN {text} = 'false' THEN 0e0"
        f" WHEN ltrim({text}, '+-.eE') <> '' AND ltrim({text}, '0123456789+-.eE') = '' THEN CAST({text} AS FLOAT8) END"
    )


def _is_missing(column: str) -> str:
    return f"coalesce(CAST({column} AS TEXT), 'NaN') IN ('NaN', 'nan', '-nan')"


def _column(name: str) -> str:
    """With its table, because SQLite reads an unknown name on its own as a string."""
    return "data." + _quoted(name, '"')


def _label(label: Label) -> str:
    return _quoted(label, "'") if isinstance(label, str) else str(label) if isinstance(label, int) else _literal(label)


def _literal(value: float) -> str:
    """With an exponent, without which DuckDB reads a decimal."""
    if not math.isfinite(value):
        raise refusal("a coefficient that overflows")
    text = repr(float(value))
    return text if "e" in text else text.removesuffix(".0") + "e0"


def _quoted(text: str, mark: str) -> str:
    is_name = mark == '"'
    if "\0" in text or (is_name and not text):
        raise refusal(f"the {'name' if is_name else 'level'} {quote(text)}")
    return mark + text.replace(mark, mark * 2) + mark


def _require_distinct(columns: list[str]) -> None:
    """SQLite and DuckDB ignore the case of ASCII letters, and PostgreSQL cuts a long name short."""
    seen: dict[bytes, str] = {}
    for name in columns:
        for reading in (
            name.encode().lower(),
            b"\0" + name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore").encode(),
        ):
            if seen.setdefault(reading, name) != name:
                raise refusal(f"both {quote(seen[reading])} and {quote(name)}, which a database takes for one name")
