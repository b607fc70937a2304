"""How numbers, booleans and missing values are typed. The patterns serve both Python's `re` and pyarrow's RE2."""

MISSING = "na|nan|n/a|#n/a|null"
BOOLEAN = "true|false"
GROUPING = " \u00a0\u202f'’"
_EXPONENT = "(?:e[+-]?[0-9]+)?"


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


# What a cell is: the first kind that it matches. The mark in a name is the decimal mark, or the one in doubt.
KINDS = {
    "missing": f"{MISSING}|",
    "boolean": BOOLEAN,
    "padded": "0[0-9]+",
    "whole": f"[+-]?(?:[0-9]+{_EXPONENT}|{grouped(GROUPING)}|inf|infinity)",
    "either.": ambiguous("."),
    "either,": ambiguous(","),
    "grouped.": rf"[+-]?{grouped(',')}(?:\.[0-9]*)?",
    "grouped,": f"[+-]?{grouped('.')}(?:,[0-9]+)?",
    "decimal.": number("."),
    "decimal,": number(","),
    "quantity": "[+-]?[$€£¥] ?[+-]?[0-9][0-9.,]*|[+-]?[0-9][0-9.,]*(?: ?[%$€£¥]|[ \u00a0][a-z°µ][a-z/²³]{0,5})",
}
