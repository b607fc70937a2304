"""The language's functions as nodes. Those that have a definition are written out from it."""

from collections.abc import Callable, Sequence

from glm_engine.export.nodes import LARGEST, Node, call, cases, node
from glm_engine.formula.functions import FUNCTIONS, by_definition


def _power(x: Node, y: Node) -> Node:
    """ONNX makes 1 of NaN⁰, which would hide a missing value."""
    power = call("^", x, y)
    return power if y.op == "constant" and y.data else cases((abs(x) + abs(y) >= 0, power))


# Each has no value if an operand has none, since no comparison with that holds.
_IN_CASES: dict[str, Callable[..., Node]] = {
    "<": lambda x, y: cases((x < y, 1), (y <= x, 0)),
    "<=": lambda x, y: cases((x <= y, 1), (y < x, 0)),
    "==": lambda x, y: cases((x < y, 0), (y < x, 0), (x <= y, 1)),
    "ifelse": lambda test, yes, no: cases((abs(test) <= 0, no), (abs(test) >= 0, yes)),
    "is.na": lambda x: call("otherwise", cases((abs(x) >= 0, 0)), 1),
    "^": _power,
    "NA": lambda: cases((node(1) <= 0, 0)),
    "Inf": lambda: node(LARGEST),
}


def applied(name: str, operands: Sequence[Node]) -> Node:
    if FUNCTIONS[name].definition:
        return by_definition(name, operands, applied, node)
    return _IN_CASES[name](*operands) if name in _IN_CASES else call(name, *operands)
