"""Dates and instants. One with a time zone is moved to UTC, and one without is taken to be in UTC already."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

TIME = np.dtype("datetime64[us]")
_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(1, "D")
_MICROSECONDS_A_DAY = 86_400e6
# These patterns serve both Python's `re` and pyarrow's RE2.
CLOCK = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
ZONE = r" ?(?:Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)"
ISO = rf"[0-9]{{4}}-[0-9]{{2}}(?:-[0-9]{{2}}(?:[T ]{CLOCK}(?:{ZONE})?)?)?"
_ISO = re.compile(rf"\s*{ISO}\s*")
_SPACE_BEFORE_ZONE = re.compile(" (?=[Z+-])")
_MONTH_LENGTH = len("2024-01")


def parse_time(label: object) -> datetime | None:
    """The instant that text in ISO form names. A month, such as 2024-01, stands for its first day."""
    if not isinstance(label, str) or not _ISO.fullmatch(label):
        return None
    text = _SPACE_BEFORE_ZONE.sub("", label.strip().replace("UTC", "Z"))
    try:
        return in_utc(datetime.fromisoformat(text + "-01" if len(text) == _MONTH_LENGTH else text))
    except (ValueError, OverflowError):
        return None


def in_utc(time: date) -> datetime:
    if not isinstance(time, datetime):
        return datetime(time.year, time.month, time.day)
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def mostly_times(labels: Sequence[object]) -> bool:
    """Whether a column of this text holds times. The others are then stray cells, and not levels."""
    shaped = [label for label in labels if isinstance(label, str) and _ISO.fullmatch(label)]
    if 2 * len(shaped) <= len(labels):
        return False
    if any(len(label) > _MONTH_LENGTH for label in shaped):
        return True
    # Seasons and financial years, such as 2010-11, look like months.
    seasons = all(int(label[5:]) == (int(label[:4]) + 1) % 100 for label in shaped)
    return not seasons and all(map(parse_time, shaped))


def spell_time(time: datetime) -> str:
    """The one spelling of an instant: 2024-01-31, with the time of day only where there is one."""
    return time.isoformat(" ").removesuffix(" 00:00:00")


def spell_times(times: NDArray[Any]) -> list[str]:
    """Years that Python's own times cannot hold keep NumPy's spelling."""
    pairs = zip(times.tolist(), times, strict=True)
    return [spell_time(time) if isinstance(time, datetime) else str(typed) for time, typed in pairs]


def one_spelling(labels: Iterable[Any]) -> dict[Any, Any]:
    """Each label's spelling as a level. Months have only one already, and keep it."""
    times = {}
    for label in labels:
        if not (time := parse_time(label)):
            return {}
        times[label] = time
    if all(len(label) == _MONTH_LENGTH for label in times):
        return {}
    return {label: spell_time(time) for label, time in times.items()}


def to_days(times: NDArray[Any]) -> NDArray[np.float64]:
    """Days since 1970, as R's Date counts them."""
    return np.asarray((times - _EPOCH) / _DAY)


def from_days(days: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.rint(days * _MICROSECONDS_A_DAY).astype(np.int64).astype(TIME))
