"""From an expression as written to one of numbers alone, given the columns' types and what the rows teach."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from glm_engine.data.columns import Label
from glm_engine.design.constants import LISTS, Constants, as_number, is_truth
from glm_engine.design.facts import MOST_LEVELS, Facts, Remark
from glm_engine.design.labelled import Labelled, cut, reference_first, relabelled
from glm_engine.errors import InputError, column_error, listing, quote, suggestion
from glm_engine.formula.expression import Expression, Pending, Recoding, call, constant
from glm_engine.formula.functions import TIME_PARTS
from glm_engine.formula.syntax import COMPARISONS
from glm_engine.terms.bands import NO_LEVEL, Bands
from glm_engine.terms.levels import sort_levels

Value = Expression | Labelled
MOST_BREAKS = 1000
_HOW_TO_ORDER = 'Give them one, as in ordered(g, levels=c("low", "high")).'


class Resolver:
    def __init__(self, facts: Facts, leaf: str, fills: bool = False) -> None:
        """`leaf` is the operation that reads a numeric column. With `fills`, a missing label is just another."""
        self._facts, self._leaf, self._fills = facts, leaf, fills
        self._with_gaps = Resolver(facts, "decimal") if leaf == "column" else self
        self.constants: Constants = Constants(facts, self._with_gaps.numeric)
        self._known: dict[int, tuple[Expression, Value]] = {}
        """By identity. The expression is kept, so that no other can take its id."""

    def value(self, given: Expression) -> Value:
        """Some rules ask twice for one operand, which would double the work at each level of nesting."""
        if id(given) not in self._known:
            self._known[id(given)] = given, self._resolved(given)
        return self._known[id(given)][1]

    def _resolved(self, given: Expression) -> Value:
        op, operands = given.op, given.operands
        if op == "column":
            return self._column(given.column)
        if isinstance(given, Pending) and op == "text":
            return Labelled.of_text(given.text)
        if op in LISTS:
            return constant(self.constants.number(given, f"In a calculation, {op}()"))
        if op in COMPARISONS:
            return self._comparison(op, *operands)
        if op in TIME_PARTS and not self._is_time(operands[0]):
            raise InputError(f"{op}() needs a column of dates or instants, such as 2024-01-31.")
        if op == "NULL":
            raise InputError("NULL has no value. For a missing one, write NA.")
        rule: Callable[..., Value] | None = _RULES.get(op)
        return rule(self, *operands) if rule else given.replaced(operands=tuple(map(self.numeric, operands)))

    def numeric(self, given: Expression) -> Expression:
        if given.op == "column" and self._facts.kinds[given.column] == "text":
            raise column_error(given.column, 'holds labels, where a number is needed. Compare it, as in I(g == "a").')
        if isinstance(found := self.value(given), Labelled):
            raise InputError('A calculation has labels where it needs a number. Compare them, as in I(g == "a").')
        return found

    def labelled(self, given: Expression) -> Labelled:
        """Numbers too are taken as labels."""
        if given.op == "column":
            levels = self._facts.levels(given.column)
            return Labelled.of_column(given.column, levels.names)._replace(is_ordered=levels.is_ordered)
        if isinstance(found := self.value(given), Labelled):
            return found
        if next(found.columns(), None) is None:
            value = self.constants.number(found, "A label")
            return Labelled.of_values(found, [value] if math.isfinite(value) else [])
        return Labelled.of_values(found, self._facts.distinct(self._with_gaps.numeric(given)))

    def _column(self, name: str) -> Value:
        kind = self._facts.kinds[name]
        if kind == "text":
            return self.labelled(Expression(op="column", column=name))
        return Expression(op="time" if kind == "time" and self._leaf != "column" else self._leaf, column=name)

    def _is_text(self, given: Expression) -> bool:
        return given.op == "column" and self._facts.kinds[given.column] == "text"

    def _is_time(self, given: Expression) -> bool:
        parts = list(given.walk())
        return any(p.op == "as.Date" or (p.op == "column" and self._facts.kinds[p.column] == "time") for p in parts)

    def _comparison(self, op: str, left: Expression, right: Expression) -> Expression:
        for subject, other in ((left, right), (right, left)):
            if op in ("==", "!=") and self._is_text(subject) and other.op in ("text", "number"):
                labels = self.constants.labels(other, "A label")
                return call(op, self._matches(subject.column, labels, 0 if self._fills else None), 1)
        x, y = self.value(left), self.value(right)
        if isinstance(x, Expression) and (isinstance(y, Expression) or right.op == "text"):
            return call(op, x, y if isinstance(y, Expression) else self._as_number(right, left))
        if isinstance(y, Expression) and left.op == "text":
            return call(op, self._as_number(left, right), y)
        x = x if isinstance(x, Labelled) else self.labelled(left)
        y = y if isinstance(y, Labelled) else self.labelled(right)
        if op in ("==", "!="):
            # The two kinds of value that have no level are different ones.
            return call(op, x.codes(x.levels, -1), y.codes(x.levels, -2))
        ordered, other_side = (x, y) if x.is_ordered else (y, x)
        if not ordered.is_ordered:
            raise InputError(f"`{op}` compares labels that have no order. {_HOW_TO_ORDER}")
        for level in other_side.levels:
            reference_first(ordered.levels, level, False, f"The factor that `{op}` compares")
        return call(op, x.codes(ordered.levels), y.codes(ordered.levels))

    def _matches(self, column: str, labels: list[Label], missing: float | None) -> Expression:
        """1 for these labels of a column of text, and 0 for any other."""
        texts: list[Label] = list(dict.fromkeys(map(str, labels)))
        seen = set(self._facts.distinct(_lookup(column, texts, range(len(texts) + 1), None), of_all_rows=True))
        if absent := [text for at, text in enumerate(texts) if at not in seen]:
            message = f"No row of {quote(column)} holds {listing(absent)}, with which it is compared."
            with suppress(InputError):  # It may have too many levels to list.
                message += suggestion(absent[0], self._facts.levels(column).names)
            self._facts.remarks.append(Remark("absent_label", message, column))
        return _lookup(column, texts, [*[1] * len(texts), 0], missing)

    def _as_number(self, text: Expression, subject: Expression) -> float:
        return self.constants.number(text, f"What {quote(next(subject.columns(), 'a number'))} is compared with")

    def _among(self, given: Expression, table: Expression) -> Expression:
        """As in R, a missing value is in no list."""
        labels = self.constants.labels(table, "What follows `%in%`")
        if any(label != label for label in labels):
            raise InputError("The list after `%in%` holds NA. Write x %in% c(1, 2) | is.na(x).")
        if self._is_text(given):
            return call("==", self._matches(given.column, labels, 0), 1)
        if not isinstance(x := self.value(given), Labelled):
            values = sorted({as_number(label, "What follows `%in%`") for label in labels} - {math.inf, -math.inf})
            labels, x = [1], Labelled(x, Bands.around(values, [1] * len(values)), [1])
        kept = set(relabelled(x, labels, None).levels)
        return call("==", x.recoded(lambda level: float(level in kept), 0, 0), 1)

    def _is_missing(self, given: Expression) -> Expression:
        if self._is_text(given):
            return call("is.na", _lookup(given.column, [], [0], None))
        x = self._with_gaps.value(given)
        return call("is.na", x.codes(x.levels) if isinstance(x, Labelled) else x)

    def _ifelse(self, test: Expression, *branches: Expression) -> Value:
        condition, values = self.numeric(test), list(map(self.value, branches))
        if isinstance(values[0], Expression) and isinstance(values[1], Expression):
            return call("ifelse", condition, values[0], values[1])
        pairs = zip(values, branches, strict=True)
        parts = [value if isinstance(value, Labelled) else self.labelled(branch) for value, branch in pairs]
        levels = sort_levels({str(level) for part in parts for level in part.levels})
        codes = (part.codes(levels, len(levels)) if part.levels else call("NA") for part in parts)
        return Labelled.of_codes(call("ifelse", condition, *codes), levels)

    def _scale(self, given: Expression, center: Expression, scale: Expression) -> Expression:
        def setting(value: Expression, name: str, learned: Callable[[], float], off: float) -> float:
            number = self.constants.number(value, f"`{name}`")
            return (learned() if number else off) if is_truth(value) else number

        def spread() -> float:
            """As in R, it is taken about the centre, wherever that is."""
            rows, mean, squares, *_ = self._facts.moments(with_gaps)
            return math.sqrt((squares + rows * (mean - middle) * (mean - middle)) / max(rows - 1, 1))

        with_gaps = self._with_gaps.numeric(given)
        if next(with_gaps.columns(), None) is None:
            raise InputError("scale() needs a column.")
        middle = setting(center, "center", lambda: self._facts.moments(with_gaps).mean, 0)
        x = with_gaps if self._with_gaps is self else self.numeric(given)
        return call("/", call("-", x, middle), setting(scale, "scale", spread, 1))

    def _factor(self, given: Expression, levels: Expression, labels: Expression, *ordered: Expression) -> Labelled:
        found = relabelled(self.labelled(given), self._listed(levels, "`levels`"), self._listed(labels, "`labels`"))
        is_ordered = not ordered or self.constants.truth(ordered[0], "`ordered`") or levels.op != "NULL"
        return found._replace(is_ordered=found.is_ordered or is_ordered)

    def _relevel(self, given: Expression, ref: Expression, may_be_position: bool = True) -> Labelled:
        x = self.labelled(given)
        if ref.op == "NULL":
            return x
        levels = reference_first(x.levels, self.reference(ref), may_be_position, "The factor")
        return x._replace(levels=levels, is_ordered=False)

    def reference(self, given: Expression) -> Label:
        if len(labels := self.constants.labels(given, "`ref`")) > 1:
            raise InputError('`ref` must be one level. For their order, write factor(g, levels=c("b", "a")).')
        return labels[0]

    def _cut(self, given: Expression, breaks: Expression, labels: Expression, *options: Expression) -> Value:
        x, edges = self.numeric(given), self.constants.numbers(breaks, "`breaks`")
        closes_end, right = map(self.constants.truth, options[:2], ("`include.lowest`", "`right`"))
        if breaks.op == "number":
            if breaks.number not in range(2, MOST_BREAKS + 1) or next(x.columns(), None) is None:
                raise InputError(f"cut(x, n) makes from 2 to {MOST_BREAKS} bands. For one break, write cut(x, c(n)).")
            moments = self._facts.moments(self._with_gaps.numeric(given))
            inner = np.linspace(moments.low, moments.high, int(breaks.number) + 1)[1:-1]
            edges = [-math.inf, *inner.tolist(), math.inf]
        if len(edges) > MOST_BREAKS + 2:
            raise InputError(f"cut() takes at most {MOST_BREAKS} `breaks`.")
        if is_truth(labels):  # R's labels=FALSE gives each band's number.
            numbered = cut(x, edges, list(range(1, len(edges))), closes_end, right)
            return numbered.recoded(float)
        found = cut(x, edges, self._listed(labels, "`labels`"), closes_end, right)
        if len(edges) > 1 and not (isinstance(breaks, Pending) and breaks.text == "["):
            self._remark_on_ends(given, found, edges)
        return found

    def _remark_on_ends(self, given: Expression, found: Labelled, edges: list[float]) -> None:
        """Breaks that are written as in R may be meant as in R, which drops the rows beyond them."""
        ends = [found.bands.names[end] for end in (0, -1) if math.isfinite(edges[end])]
        if not (ends := [name for name in ends if name != NO_LEVEL]) or not (columns := list(given.columns())):
            return
        *_, low, high = self._facts.moments(self._with_gaps.numeric(given))
        reached = [found.bands.names[band] for band in found.bands.cut(np.array([low, high])).codes]
        if beyond := [name for name in ends if name in reached]:
            message = (
                f"Some rows of {quote(columns[0])} lie beyond the breaks of cut(), in {listing(beyond)}. R would drop "
                "them, but here they are fitted. Leave them out with `where`, or end the breaks with -Inf and Inf."
            )
            self._facts.remarks.append(Remark("beyond_breaks", message, columns[0]))

    def _interaction(self, *operands: Expression) -> Labelled:
        *factors, separator, _ = operands
        parts, between = list(map(self.labelled, factors)), str(self.constants.labels(separator, "`sep`")[0])
        sizes = [len(part.levels) for part in parts]
        if not 0 < math.prod(sizes) <= MOST_LEVELS:
            raise InputError(f"interaction() makes from 1 to {MOST_LEVELS} cells. For more, write a:b.")
        # The first factor runs fastest. One value that has no level puts the row past the last cell.
        codes, names = parts[0].codes(parts[0].levels, math.prod(sizes)), list(map(str, parts[0].levels))
        for part in parts[1:]:
            codes = call("+", codes, call("*", part.codes(part.levels, math.prod(sizes)), len(names)))
            names = [f"{name}{between}{level}" for level in part.levels for name in names]
        if len(set(names)) < len(names):
            raise InputError(f"Two cells of interaction() have one name. Set `sep` to other than {quote(between)}.")
        return Labelled.of_codes(codes, names)

    def _as_numeric(self, given: Expression) -> Expression:
        """As in R, a factor gives its levels' positions, and text the numbers that it spells."""
        is_labels = given.op == "column" and self._facts.kinds[given.column] in ("text", "category")
        if not isinstance(x := self.labelled(given) if is_labels else self.value(given), Labelled):
            return call("+", x, 0) if x.is_logical else x
        is_spelt = not self._facts.levels(given.column).is_categorical if is_labels else given.op == "as.character"
        if not is_spelt:
            places = {level: at + 1.0 for at, level in enumerate(x.levels)}
            return x.recoded(places.get)
        if given.op == "as.character" and given.operands[0].op == "column" and not self._is_text(given.operands[0]):
            return self.numeric(given.operands[0])
        with suppress(ValueError):
            return x.recoded(float)
        raise InputError(f"as.numeric() needs numbers, or labels that have an order. {_HOW_TO_ORDER}")

    def _as_date(self, given: Expression) -> Expression:
        if given.op == "text":
            return constant(math.floor(self.constants.number(given, "The text of as.Date()")))
        if not self._is_time(given):
            raise InputError("as.Date() needs dates or instants in ISO form, such as 2024-01-31.")
        return call("floor", self.numeric(given))

    def _listed(self, given: Expression, what: str) -> list[Label] | None:
        if given.op == "NULL":
            return None
        labels = self.constants.labels(given, what)
        if not all(isinstance(label, str) or math.isfinite(label) for label in labels):
            raise InputError(f"{what} must be text or finite numbers.")
        return labels


def _lookup(column: str, labels: list[Label], values: Sequence[float], missing: float | None) -> Expression:
    recoding = Recoding(labels=labels, values=list(values), missing=missing)
    return Expression(op="lookup", column=column, recoding=recoding)


_RULES: dict[str, Callable[..., Value]] = {
    "%in%": Resolver._among,
    "is.na": Resolver._is_missing,
    "ifelse": Resolver._ifelse,
    "scale": Resolver._scale,
    "factor": Resolver._factor,
    "ordered": Resolver._factor,
    "relevel": Resolver._relevel,
    "C": lambda resolver, x, ref: resolver._relevel(x, ref, may_be_position=False),
    "cut": Resolver._cut,
    "interaction": Resolver._interaction,
    "as.character": Resolver.labelled,
    "as.numeric": Resolver._as_numeric,
    "as.integer": lambda resolver, x: call("trunc", resolver._as_numeric(x)),
    "as.Date": Resolver._as_date,
}
