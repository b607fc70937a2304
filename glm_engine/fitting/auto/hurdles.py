"""How much evidence a curve needs over a line, and an interaction over none, as a log Bayes factor.

Among many candidates, chance alone makes some look good. So the prior odds of each are the share of the candidates that
hold up: a first interaction needs more than a tenth one does, and more among a hundred columns than among five.
"""

import math
from typing import NamedTuple

# The evidence is taken at fitted variances, which flatters it by about this much.
CURVE, INTERACTION = 0.0, 1.0
CAUTION=0.5
LEAST=0.3
# A false term costs about twice its evidence in deviance. Below this many rows that would show, so more is asked.
FEW_ROWS = 2000


class Hurdles(NamedTuple):
    rows: int
    numbers: int
    """Those that could be curves."""
    features: int

    def needed(self, order: int, found: int) -> float:
        """For a term of so many features, where it would be one of `found` curves or interactions."""
        caution = max(math.log(FEW_ROWS / self.rows), 0)
        if order == 1:
            return max(CURVE + caution * CAUTION + math.log(max(self.numbers - found + 1, 1) / found), LEAST)
        return INTERACTION + caution + math.log(max(math.comb(self.features, 2) / found, 1)) + order - 2
