"""A formula as tokens, with errors that point at their position."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from glm_engine.errors import InputError, quote

T = TypeVar("T")
_MAX_DEPTH = 40
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>(?:[^\W\d]|\.(?=[\w.]))[\w.]*)
      | `(?P<quoted>[^`]*)`
      | "(?P<text>[^"]*)" | '(?P<single>[^']*)'
      | (?P<sign>\*\*|\|\||[-+*/:^~.,=()\[\]|])""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.all = list(self._scan())
        self.at = self.depth = 0

    def _scan(self) -> Iterable[Token]:
        at, spaces = 0, re.compile(r"\s*")
        while (at := spaces.match(self.text, at).end()) < len(self.text):  # type: ignore[union-attr]
            if not (found := _TOKEN.match(self.text, at)):
                unclosed = self.text[at] in "`\"'"
                raise _located(self.text, at, "a quote is not closed" if unclosed else "this sign has no meaning here")
            yield Token(str(found.lastgroup), found[str(found.lastgroup)], at, found.end())
            at = found.end()
        yield from [Token("end", "", at, at)] * 2

    @property
    def next(self) -> Token:
        return self.all[self.at]

    def next_is_call(self, *functions: str) -> bool:
        return self.next.kind == "name" and self.next.text in functions and self.all[self.at + 1].text == "("

    @property
    def next_is_keyword(self) -> bool:
        return self.next.kind == "name" and self.all[self.at + 1].text == "="

    def advance(self) -> Token:
        self.at += 1
        return self.all[self.at - 1]

    def take(self, *signs: str) -> str:
        return self.advance().text if self.next.kind == "sign" and self.next.text in signs else ""

    def expect(self, sign: str) -> None:
        if not self.take(sign):
            raise self.error(f"expected `{sign}`")

    def name(self) -> str:
        if self.next.kind not in ("name", "quoted"):
            raise self.error("expected a column", hint=" Put a name with spaces or signs in back quotes.")
        return self.advance().text

    def number(self) -> float:
        sign = -1 if self.take("-") else 1
        if self.next.kind != "number" or float(self.next.text) == float("inf"):
            raise self.error("expected a finite number")
        return sign * float(self.advance().text)

    def whole(self, number: float, what: str, most: int) -> int:
        if number != int(number) or not 1 <= number <= most:
            raise self.error(f"{what} must be a whole number from 1 to {most}", back=1)
        return int(number)

    def several(self, item: Callable[[], Any], close: str) -> list[Any]:
        items = [item()]
        while self.take(","):
            items.append(item())
        self.expect(close)
        return items

    def nested(self, rule: Callable[[], T], close: str | None = ")") -> T:
        self.descend()
        value = rule()
        if close:
            self.expect(close)
        self.depth -= 1
        return value

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise self.error(f"it nests deeper than {_MAX_DEPTH} levels")

    def error(self, problem: str, back: int = 0, hint: str = "") -> InputError:
        return _located(self.text, self.all[self.at - back].start, problem, hint)


def _located(text: str, at: int, problem: str, hint: str = "") -> InputError:
    place = f"at {quote(text[at : at + 20])}" if at < len(text) else "its end"
    return InputError(f"The formula fails at position {at} ({place}): {problem}.{hint}")
