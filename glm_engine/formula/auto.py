"""`auto(.)`, `auto(. - id)` and `auto(a, C(b), log(c), pairs=0)`, as written."""

from collections.abc import Iterable
from dataclasses import replace

from glm_engine.errors import InputError, quote
from glm_engine.formula.calls import Call, read_call
from glm_engine.formula.specials import Special
from glm_engine.formula.tokens import Tokens

AUTO = "auto"


def read_auto(tokens: Tokens) -> Special:
    """What `.` stands for is settled later, by `with_columns`."""
    calls: list[Call] = []
    arguments: dict[str, object] = {}
    tokens.name()
    tokens.expect("(")
    while not (calls or arguments) or tokens.take(",", "+"):
        if tokens.next_is_keyword:
            arguments["pairs"] = _pairs(tokens)
        elif tokens.take("."):
            arguments["without"] = without = []
            while tokens.take("-"):
                without.append(tokens.name())
        else:
            calls.append(read_call(tokens))
            if calls[-1].function in ("poly", "bs", "ns"):
                raise tokens.error("auto() finds each number's shape itself, so give it the column alone", back=1)
    tokens.expect(")")
    return Special(AUTO, "auto()", tuple(dict.fromkeys(calls)), arguments=arguments)


def with_columns(auto: Special, unused: Iterable[str], names: Iterable[str]) -> Special:
    """With `.` replaced by those of the `unused` columns that it does not name itself. `names` are all the columns."""
    without, swept = auto.arguments.get("without"), []
    if without is not None:
        if unknown := set(without).difference(names):
            raise InputError(f"auto() leaves out {quote(min(unknown))}, which is not among the columns of its `.`.")
        named = {column for call in auto.numbers for column in call.expression.columns()}.union(without)
        swept = [name for name in unused if name not in named]
    if not (auto.numbers or swept):
        raise InputError("auto() has no column to work on. Name some, or write auto(.) for those no other term uses.")
    return replace(auto, numbers=(*auto.numbers, *map(Call.of, swept)), arguments=auto.arguments | {"swept": swept})


def _pairs(tokens: Tokens) -> int:
    if tokens.next.text != "pairs":
        raise tokens.error(f"auto() takes columns and `pairs`, but no {quote(tokens.next.text)}")
    tokens.at += 2
    if (count := tokens.number()) < 0 or count % 1:
        raise tokens.error("`pairs` must be a whole number, 0 or more", back=1)
    return int(count)
