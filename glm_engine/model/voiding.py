"""The findings that void a model's estimates, and the library's warning of them."""

import inspect
import warnings
from collections.abc import Iterable

from glm_engine.model.summary import Finding

VOIDING = ("separation", "not_converged", "boundary")


class FitWarning(UserWarning):
    """The model predicts, but its estimates or their errors are not to be believed."""


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.code in VOIDING:
            warnings.warn(f"{finding.code}: {finding.message}", FitWarning, stacklevel=_own_frames())


def _own_frames() -> int:
    """So that the warning points at the user's line, whichever entry point that called."""
    frame, count = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("glm_engine."):
        frame, count = frame.f_back, count + 1
    return count
