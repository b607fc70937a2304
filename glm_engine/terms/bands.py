"""A number cut into intervals, each of which stands for a level."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from glm_engine.data.columns import Array, Label, Labels, plain_label

NO_LEVEL = "(no level)"
"""The name of a band that no level stands for."""
# R takes numbers for one level if they agree to 15 digits, and a database may differ from NumPy in the last few.
_SAME_VALUE = 1e-14
_TINY = 1e-300


class Bands:
    """There is one more band than there are breaks, so both ends are open."""

    def __init__(self, breaks: Sequence[float], right: bool = True, names: Sequence[Label | None] | None = None):
        """With `right`, a band holds its upper break, as in R; otherwise its lower."""
        self.breaks, self.right = np.array(breaks, float), right
        names = names or interval_names([plain_label(edge) for edge in breaks], right)
        self.names = [NO_LEVEL if name is None else name for name in names]

    @staticmethod
    def around(values: Sequence[float], names: Sequence[Label]) -> "Bands":
        """A narrow band for each of these increasing values. Those between have no level."""
        centres = np.array(values, float)
        gaps = np.diff(centres, prepend=-np.inf, append=np.inf)
        reach = np.minimum(_SAME_VALUE * np.abs(centres) + _TINY, np.minimum(gaps[:-1], gaps[1:]) / 4)
        lows = np.minimum(centres - reach, np.nextafter(centres, -np.inf))
        breaks = np.unique([lows, centres + reach])
        named: list[Label | None] = [None] * (len(breaks) + 1)
        for band, name in zip(breaks.searchsorted(centres).tolist(), names, strict=True):
            named[band] = name
        return Bands(breaks.tolist(), True, named)

    @property
    def tops(self) -> Array:
        """The largest number in each band but the last."""
        return self.breaks if self.right else np.nextafter(self.breaks, -np.inf)

    @property
    def stored_names(self) -> list[Label | None]:
        return [None if name == NO_LEVEL else name for name in self.names]

    def cut(self, x: Array) -> Labels:
        """Several bands may have one name."""
        return Labels(self.breaks.searchsorted(x, "left" if self.right else "right"), self.names)

    def merged(self, x: Array) -> Labels:
        """With each name once."""
        places = {name: at for at, name in enumerate(dict.fromkeys(self.names))}
        return Labels(np.array([places[name] for name in self.names])[self.cut(x).codes], list(places))


def interval_names(breaks: Sequence[Label], right: bool) -> list[str]:
    form = "({},{}]" if right else "[{},{})"
    return [form.format(*ends) for ends in pairwise(["-Inf", *breaks, "Inf"])]


def just_beyond(edge: float, side: int) -> float:
    """A break that lets the band on its other side hold `edge`."""
    return edge + side * (_SAME_VALUE * abs(edge) + _TINY)
