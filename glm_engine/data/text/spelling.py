"""How numbers, booleans, times and missing values are typed. The patterns serve both `re` and pyarrow's RE2."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from glm_engine.data.times import ISO, ZONE, parse_time

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

MISSING = "na|nan|n/a|#n/a|null"
GROUPING = " \u00a0\u202f'’"
SPACES = " \u00a0\u202f"
CURRENCIES = "$€£¥₹"
_EXPONENT = "(?:e[+-]?[0-9]+)?"
_LONGEST_CELL = 400


def other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def grouped(marks: str) -> str:
    """The whole part of a number, with one of these marks, and no other, between its thousands."""
    groups = "|".join(f"(?:[{mark}][0-9]{{3}})+" for mark in marks)
    return f"[1-9][0-9]{{0,2}}(?:{groups})"


def number(decimal: str) -> str:
    fraction = r"\.[0-9]*" if decimal == "." else ",[0-9]+"
    whole = f"(?:[0-9]+|{grouped(other_mark(decimal) + GROUPING)})"
    return f"[+-]?(?:(?:{whole}(?:{fraction})?|[{decimal}][0-9]+){_EXPONENT}|inf|infinity)"


def ambiguous(marks: str) -> str:
    """A number whose one mark may set off the thousands or the decimals, such as 1,234."""
    return f"[+-]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}"


def amount(units: str) -> str:
    """Digits with one of these units before or after them, such as -$1,200 or 8.9 %."""
    digits, unit = f"[.,]?[0-9](?:[0-9.,{GROUPING}]*[0-9])?", f"[{SPACES}]?[{units}][{SPACES}]?"
    return f"(?:[+-]?{unit}{digits}|{unit}[+-]{digits}|[+-]?{digits}{unit})"


_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH_NAME = rf"(?:{_MONTHS})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_PART, _TWO, _YEAR = "[0-9]{1,2}", "[0-9]{2}", "[0-9]{4}"
_CLOCK = rf"(?:(?:T|,? +)[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?(?:[{SPACES}]?[ap]m)?(?:{ZONE})?)?"
# With two digits for the year, points and dashes are as likely in a section number or a bank's sort code.
_DAY_AND_MONTH = rf"{_PART}/{_PART}/(?:{_YEAR}|{_TWO})|{_PART}[.-]{_PART}[.-]{_YEAR}|{_TWO}\.{_TWO}\.{_TWO}"
_NAMED_MONTH = rf"(?:{_PART}[ -]?{_MONTH_NAME}[ -]?|{_MONTH_NAME} {_PART},? )(?:{_YEAR}|{_TWO})"
_YEAR_FIRST = rf"{_YEAR}(?:/{_PART}/|-{_PART}-|\.[0-9]{{2}}\.){_PART}"
_MONTH, _LATE_DAY = "(?:0?[1-9]|1[0-2])", "(?:1[3-9]|2[0-9]|3[01])"
# What the values in a cell such as 13/01/2024 say of its order.
ORDERS = {
    "dmy": f"{_LATE_DAY}[/.-]{_MONTH}[/.-].*",
    "mdy": f"{_MONTH}[/.-]{_LATE_DAY}[/.-].*",
    "dmy or mdy": f"{_MONTH}[/.-]{_MONTH}[/.-].*",
}

# What a cell is: the first kind that it matches. The mark in a name is the decimal mark, or the one in doubt.
NUMBERS = {
    "padded": "0[0-9]+",
    "whole": f"[+-]?(?:[0-9]+{_EXPONENT}|{grouped(GROUPING)}|inf|infinity)",
    "either.": ambiguous("."),
    "either,": ambiguous(","),
    "grouped.": rf"[+-]?{grouped(',')}(?:\.[0-9]*)?",
    "grouped,": f"[+-]?{grouped('.')}(?:,[0-9]+)?",
    "decimal.": number("."),
    "decimal,": number(","),
}
KINDS = {
    "missing": f"{MISSING}|",
    "boolean": "true|false",
    **NUMBERS,
    "amount": amount(CURRENCIES + "%"),
    "month": "[0-9]{4}-[0-9]{2}",
    "iso": ISO,
    "day and month": f"(?:{_DAY_AND_MONTH}){_CLOCK}",
    "date": f"(?:{_NAMED_MONTH}|{_YEAR_FIRST}){_CLOCK}",
    "quantity": "[+-]?[0-9][0-9.,]*[ \u00a0][a-z°µ][a-z/²³]{0,5}",
}
TIMES = ("month", "iso", "day and month", "date")
_KIND = re.compile("|".join(f"({pattern})" for pattern in KINDS.values()), re.IGNORECASE)
_UNIT = re.compile(f"[{SPACES}]?([{CURRENCIES}%])[{SPACES}]?")
_GROUP_MARKS = str.maketrans("", "", GROUPING + ",")
_DATE_PARTS = re.compile(r"([0-9]+|[a-z]+)[^0-9a-z]*([0-9]+|[a-z]+)[^0-9a-z]*([0-9]+)[t, ]*(.*)")
_CLOCK_PARTS = re.compile(rf"([0-9]+)(:[0-9:.,]+)[{SPACES}]?([ap]m)?(.*)")
# POSIX's rule: a year of two digits is from 1969 to 2068.
_FIRST_SHORT_YEAR = 1969


class Cell(NamedTuple):
    kind: str
    """One of `KINDS`, or "text". An amount has the kind of its number."""
    unit: str = ""


def classify(cell: str) -> Cell:
    cell = cell.strip()
    return _classify(cell) if len(cell) <= _LONGEST_CELL else Cell("text")


@lru_cache(maxsize=4096)
def _classify(cell: str) -> Cell:
    match = _KIND.fullmatch(cell)
    kind = list(KINDS)[match.lastindex - 1] if match and match.lastindex else "text"
    if kind != "amount":
        return Cell(kind)
    before, unit, after = _UNIT.split(cell)
    kind = _classify(before + after).kind
    if kind == "either," and unit not in "€%" and after:  # Where dollars or pounds lead, commas set off thousands.
        kind = "grouped."
    return Cell(kind, unit) if kind in NUMBERS else Cell("text")


def is_number(cell: str) -> bool:
    """A plain one, with no unit."""
    kind, unit = classify(cell)
    return kind in NUMBERS and not unit


def has_unit(label: object) -> bool:
    """Whether it is an amount. This is quick for a label that is not."""
    return isinstance(label, str) and _UNIT.search(label) is not None and classify(label).unit != ""


def parse_amount(label: str) -> float:
    """8.9% as 0.089 and $1,200.50 as 1200.5. NaN for anything else, and for what needs a file's option `decimal`."""
    kind, unit = classify(label)
    if not unit or kind.endswith(",") or (kind == "either." and unit == "€"):
        return float("nan")
    return float(_UNIT.sub("", label).translate(_GROUP_MARKS) + "e-2" * (unit == "%"))


def parse_date(cell: str, order: DateOrder | None) -> datetime | None:
    """A date or an instant in any of the spellings above."""
    kind = classify(cell).kind
    if kind in ("month", "iso"):
        return parse_time(cell)
    if kind not in TIMES or not (parts := _DATE_PARTS.fullmatch(cell.strip().lower())):
        return None
    day, month, year, clock = parts.groups()
    if day.isalpha() or (kind == "day and month" and order == "mdy"):
        day, month = month, day
    elif len(day) == len("2024"):
        day, year = year, day
    if month.isalpha():
        month = str(_MONTHS.split("|").index(month[:3]) + 1)
    if len(year) == len("24"):
        year = str(_FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100)
    return parse_time(f"{year}-{month:0>2}-{day:0>2}{_iso_clock(clock)}")


def _iso_clock(clock: str) -> str:
    if not (parts := _CLOCK_PARTS.fullmatch(clock)):
        return ""
    hour, rest, half, zone = parts.groups()
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return f"T{hours:02}{rest}{zone.upper()}"
