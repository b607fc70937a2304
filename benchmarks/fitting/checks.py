"""The checks of quality. Each says whether a peer's answer is as good as ours, and whether ours is at fault.

`answers` holds the answer of each peer that finished, by name.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lowest:
    """The answer is a loss. These are the relative amounts by which a peer's, and ours, may exceed the other's."""

    peer_excess: float
    our_excess: float

    def accepts(self, answer, ours):
        return answer - ours <= self.peer_excess * abs(ours)

    def fault(self, ours, answers):
        lower = [name for name, answer in answers.items() if ours - answer > self.our_excess * abs(answer)]
        return f"a lower loss was reached by {', '.join(lower)}" if lower else None


@dataclass(frozen=True)
class AtMost:
    """The answer is a score, with one limit for all."""

    limit: float

    def accepts(self, answer, ours):
        return answer <= self.limit

    def fault(self, ours, answers):
        return None if ours <= self.limit else f"our score, {ours}, is above {self.limit}"


@dataclass(frozen=True)
class Agreement:
    """The answer is a list of estimates. Ours must be within `tolerance` of the reference's, and a peer's of ours."""

    reference: str
    tolerance: float

    def accepts(self, answer, ours):
        return bool(np.abs(np.subtract(answer, ours)).max() <= self.tolerance)

    def fault(self, ours, answers):
        if self.reference not in answers:
            return f"{self.reference} gave no estimates to compare with"
        return None if self.accepts(answers[self.reference], ours) else f"our estimates differ from {self.reference}'s"
