"""A formula as tokens, with errors that point at their position."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeVar

from glm_engine.errors import InputError, quote
from glm_engine.formula.hints import FOR_SIGN

T = TypeVar("T")
_MAX_DEPTH = 40
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
      | (?:(?:base|stats|splines|mgcv|lubridate)::)?(?P<name>(?:[^\W\d]|\.(?=[\w.]))[\w.]*)
      | `(?P<quoted>[^`]*)`
      | "(?P<text>[^"]*)" | '(?P<single>[^']*)'
      | (?P<sign>\*\*|\|\||&&|::|%in%|%/%|%%|[<>=!]=|[-+*/:^~.,=()\[\]|&!<>$])""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Tokens:
    def __init__(self, text: str, columns: Collection[str] = (), subject: str = "The formula") -> None:
        """`columns` are the data's, whose names come before those of constants. Errors begin with `subject`."""
        self.text, self.columns, self.subject = text, columns, subject
        self.all = list(self._scan())
        self.at = self.depth = 0
        self._long_names: dict[str, str] = {}

    def _scan(self) -> Iterable[Token]:
        at, spaces = 0, re.compile(r"\s*")
        while (at := spaces.match(self.text, at).end()) < len(self.text):  # type: ignore[union-attr]
            if not (found := _TOKEN.match(self.text, at)):
                sign = self.text[at]
                problem = "a quote is not closed" if sign in "`\"'" else "this sign has no meaning here"
                raise self.error_at(at, problem, FOR_SIGN.get(sign, ""))
            yield Token(str(found.lastgroup), found[str(found.lastgroup)], at, found.end())
            at = found.end()
        yield from [Token("end", "", at, at)] * 2

    @property
    def next(self) -> Token:
        return self.all[self.at]

    @property
    def next_sign(self) -> str:
        return self.next.text if self.next.kind == "sign" else ""

    def next_is_call(self, *functions: str) -> bool:
        return self.next.kind == "name" and self.next.text in functions and self.all[self.at + 1].text == "("

    @property
    def next_is_keyword(self) -> bool:
        return self.next.kind == "name" and self.all[self.at + 1].text == "="

    def advance(self) -> Token:
        self.at += 1
        return self.all[self.at - 1]

    def take(self, *signs: str) -> str:
        return self.advance().text if self.next_sign in signs else ""

    def expect(self, sign: str) -> None:
        if not self.take(sign):
            raise self.unexpected(f"`{sign}`")

    def name(self) -> str:
        if self.next.kind not in ("name", "quoted"):
            raise self.unexpected("a column", " Put a name with spaces or signs in back quotes.")
        return self.advance().text

    def number(self) -> float:
        sign = -1 if self.take("-") else 1
        if self.next.kind != "number" or float(self.next.text) == float("inf"):
            raise self.error("expected a finite number")
        return sign * float(self.advance().text)

    def whole(self, number: float, what: str, most: int) -> int:
        if not 1 <= number <= most or number != int(number):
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

    def spelling(self, first: int, stop: int) -> str:
        """One spelling for these tokens, however they were spaced, so that equal terms are one term."""
        return "".join(
            self.text[token.start : token.end]
            if token.kind in ("quoted", "text", "single")
            else {",": ", ", "**": "^"}.get(token.text, token.text)
            for token in self.all[first:stop]
        )

    def shortened(self, long: str, short: str) -> str:
        """The short name, unless something else in the formula has taken it."""
        return short if self._long_names.setdefault(short, long) == long else long

    def unexpected(self, expected: str, hint: str = "") -> InputError:
        known = FOR_SIGN.get(self.next.text) if self.next.kind in ("sign", "name") else None
        return self.error(f"expected {expected}", hint=known or hint)

    def error(self, problem: str, back: int = 0, hint: str = "") -> InputError:
        return self.error_at(self.all[self.at - back].start, problem, hint)

    def error_at(self, at: int, problem: str, hint: str = "") -> InputError:
        place = f"at {quote(self.text[at : at + 20])}" if at < len(self.text) else "its end"
        return InputError(f"{self.subject} fails at position {at} ({place}): {problem}.{hint}")
