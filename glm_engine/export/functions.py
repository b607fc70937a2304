"""The language's functions as nodes. Those that have a definition are written out from it."""

from collections.abc import Callable, Sequence

from glm_engine.export.nodes import LARGEST, Node, call, cases, node
from glm_engine.formula.functions import FUNCTIONS, by_definition

# Each has no value if an operand has none, since no comparison with that holds.
_IN_CASES: dict[str, Callable[..., Node]] = {
    "<": lambda x, y: cases((x < y, 1), (y <= x, 0)),
    "<=": lambda x, y: cases((x <= y, 1), (y < x, 0)),
    "==": lambda x, y: cases((x < y, 0), (y < x, 0), (x <= y, 1)),
    "ifelse": lambda test, yes, no: cases((abs(test) <= 0, no), (abs(test) >= 0, yes)),
    "is.na": lambda x: call("otherwise", cases((abs(x) >= 0, 0)), 1),
    "NA": lambda: cases((node(1) <= 0, 0)),
    "Inf": lambda: node(LARGEST),
}


def applied(name: str, operands: Sequence[Node]) -> Node:
    if FUNCTIONS[name].definition:
        return by_definition(name, operands, applied, node)
    return _IN_CASES[name](*operands) if name in _IN_CASES else call(name, *operands)
