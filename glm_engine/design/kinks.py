"""Where a calculation on one column jumps or has a kink. Between two such places it is smooth."""

from glm_engine.errors import column_error, quote
from glm_engine.formula.expression import Expression, call
from glm_engine.formula.functions import FUNCTIONS

_INEQUALITIES = ("<", "<=", ">", ">=")
_ON_CONDITIONS = ("!", "&", "|", "xor")


def kinks(name: str, expression: Expression) -> list[Expression]:
    """Conditions, one of which changes at each such place. A calculation with steps that none can find is refused."""
    found = []
    for part in expression.walk():
        tests = part.operands[:1] if part.op == "ifelse" else part.operands if part.op in _ON_CONDITIONS else None
        if next(part.columns(), None) is None or part.op == "is.na" or (tests and all(own.is_logical for own in tests)):
            continue
        if part.op in _INEQUALITIES:
            found.append(part)
        elif part.op in ("pmin", "pmax"):
            found.append(call("<", *part.operands))
        elif part.op == "abs":
            found.append(call("<", *part.operands, 0))
        elif tests or part.recoding or (part.op in FUNCTIONS and FUNCTIONS[part.op].jumps):
            problem = f"has steps in {quote(name)} that cannot be held `monotone`. Write them with cut() or with `<`."
            raise column_error(next(part.columns()), problem)
    return found
