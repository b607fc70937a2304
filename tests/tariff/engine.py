"""A rating engine that knows nothing but a table's JSON, as docs/tariff.md describes it. It imports nothing of ours."""

import math
from bisect import bisect
from datetime import datetime
from itertools import product


class NoPrice(Exception):
    pass


class Engine:
    def __init__(self, tariff):
        self.tariff = tariff
        self.measure = "relativity" if tariff["link"] == "log" else "effect"
        self.rows = [{tuple(row["levels"]): row[self.measure] for row in own["rows"]} for own in tariff["tables"]]
        self.lines = [
            [_line(axis, {levels[at] for levels in rows}) for at, axis in enumerate(own["axes"])]
            for own, rows in zip(tariff["tables"], self.rows, strict=True)
        ]

    def price(self, risk):
        """Under a log link the prediction, and otherwise the linear predictor. A calculation is one more column."""
        tariff = self.tariff
        total = self.on_link_scale(tariff["base"]) + (risk[tariff["offset"]] if tariff["offset"] else 0)
        total += sum(self.effect(at, risk) for at in range(len(self.rows)))
        if self.measure == "effect":
            return total
        return math.exp(total) * (risk[tariff["exposure"]] if tariff["exposure"] else 1)

    def effect(self, at, risk):
        table, rows, total = self.tariff["tables"][at], self.rows[at], 0
        values = [risk[name] for name in table["columns"]]
        for corner in product(*map(_shares, table["columns"], table["axes"], self.lines[at], values)):
            levels, shares = zip(*corner, strict=True)
            if (value := rows.get(levels, table["otherwise"])) is None:
                raise NoPrice(levels)
            total += math.prod(shares) * self.on_link_scale(value)
        return total

    def on_link_scale(self, value):
        return math.log(value) if self.measure == "relativity" else value


def _number(axis, value):
    return (datetime.fromisoformat(value) - datetime(1970, 1, 1)).total_seconds() if axis["is_time"] else value


def _line(axis, levels):
    return sorted((_number(axis, level), level) for level in levels - {None}) if axis["read"] == "line" else None


def _shares(name, axis, line, value):
    """The levels from which a value is read, each with its share."""
    value = axis.get("fills", {}).get(name) if value is None else value
    if value is None or axis["read"] == "label":
        return [(value, 1)]
    x = _number(axis, value)
    if axis["read"] == "band":
        return [(next((band["level"] for band in axis["bands"] if _holds(axis, band, x)), "no band"), 1)]
    at = min(max(bisect([place for place, _ in line], x), 1), len(line) - 1)
    (low, first), (high, second) = line[at - 1 : at + 1]
    return [(first, (high - x) / (high - low)), (second, (x - low) / (high - low))]


def _holds(axis, band, x):
    low = -math.inf if band["from"] is None else _number(axis, band["from"])
    high = math.inf if band["to"] is None else _number(axis, band["to"])
    return low < x <= high if axis["closed"] == "right" else low <= x < high
