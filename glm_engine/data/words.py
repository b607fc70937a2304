"""Text as words: runs of letters, digits and underscores in any script, in lower case."""

from collections import defaultdict
from typing import NamedTuple
from unicodedata import category, normalize

import numpy as np

from glm_engine.data.columns import MISSING, Array, Labels

# The rarer characters beyond this are not remembered, so that no text can make the table large.
_COMMON_CHARACTERS = 2**16
_ACCENTS = "".join(map(chr, range(0x300, 0x370)))


class _Separators(dict[int, int]):
    """For `str.translate`: a space in place of each character that is no part of a word."""

    def __missing__(self, code: int) -> int:
        # Marks, such as the vowel signs of Hindi, belong to their word, although `\w` leaves them out.
        kept = code if category(chr(code))[0] in "LNM" or code == ord("_") else ord(" ")
        if code < _COMMON_CHARACTERS:
            self[code] = kept
        return kept


_SEPARATORS = _Separators()


def words_in(text: str) -> list[str]:
    words = normalize("NFKC", text).lower().translate(_SEPARATORS).split()
    # NFKC makes a space and a mark of a lone accent, as in don´t. That mark belongs to no word.
    return words if text.isascii() else [bare for word in words if (bare := word.lstrip(_ACCENTS))]


class SplitTexts(NamedTuple):
    """The distinct texts of a column, laid end to end."""

    words: list[str]
    """Each once."""
    codes: Array
    """Each token's place among the words."""
    texts: Array
    """The number of each token's text."""
    row_texts: Array
    """The number of each row's text."""

    @staticmethod
    def of(column: Labels) -> "SplitTexts":
        """A missing text has no words, like the empty one that a file cannot tell it from."""
        if len(np.unique(column.codes)) == len(column.codes):
            used = column.codes
            row_texts = np.arange(len(used))
        else:
            used, row_texts = np.unique(column.codes, return_inverse=True)
        places: defaultdict[str, int] = defaultdict()
        places.default_factory = places.__len__
        codes: list[int] = []
        ends = [0]
        for code in used.tolist():
            if code != MISSING:
                codes += map(places.__getitem__, words_in(str(column.levels[code])))
            ends.append(len(codes))
        texts = np.repeat(np.arange(len(used)), np.diff(ends))
        return SplitTexts(list(places), np.fromiter(codes, np.int32, len(codes)), texts, row_texts)
