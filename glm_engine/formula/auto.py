"""`auto(.)`, `auto(. - id)` and `auto(a, C(b), log(c), pairs=0)`, as written."""

from collections.abc import Container, Iterable, Sequence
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


def with_columns(specials: list[Special], unused: Sequence[str], taken: Container[str]) -> list[Special]:
    """With auto()'s `.` replaced by the `unused` columns that the formula has not `taken` in any way."""
    if sum(special.function == AUTO for special in specials) > 1:
        raise InputError("The formula has auto() twice. Give all its columns to one.")
    return [_resolved(special, unused, taken) if special.function == AUTO else special for special in specials]


def _resolved(auto: Special, unused: Sequence[str], taken: Container[str]) -> Special:
    without, swept = auto.arguments.get("without"), []
    if without is not None:
        if unknown := set(without).difference(unused):
            raise InputError(f"auto() leaves out {quote(min(unknown))}, which is not among the columns of its `.`.")
        swept = [name for name in unused if name not in taken and name not in without]
    if not (auto.numbers or swept):
        raise InputError("auto() has no column to work on. Name some, or write auto(.) for those no other term uses.")
    return replace(auto, numbers=(*auto.numbers, *map(Call.of, swept)), arguments=auto.arguments | {"swept": swept})


def without_constrained(auto: Special, coefficients: Iterable[str]) -> tuple[Special, list[Call]]:
    """A column whose coefficient is constrained needs one, so it becomes an ordinary term. Also returns those."""
    plain = {}
    for name in coefficients:
        for call in auto.numbers:
            if name.startswith(f"{call.name}[") and call.function is None:
                plain[call] = Call.of(call.name, "C")
            elif name == call.name or name.startswith(f"{call.name}["):
                plain[call] = call
    return replace(auto, numbers=tuple(call for call in auto.numbers if call not in plain)), list(plain.values())


def _pairs(tokens: Tokens) -> int:
    if tokens.next.text != "pairs":
        raise tokens.error(f"auto() takes columns and `pairs`, but no {quote(tokens.next.text)}")
    tokens.at += 2
    if (count := tokens.number()) < 0 or count % 1:
        raise tokens.error("`pairs` must be a whole number, 0 or more", back=1)
    return int(count)
