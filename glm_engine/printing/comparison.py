"""A comparison of two models in words, for a terminal and for a page."""

from collections.abc import Iterator, Sequence
from typing import Any

# In standard errors: the two-sided 5% level.
_BEYOND_CHANCE = 1.96


def verdicts(found: dict[str, Any], names: Sequence[str]) -> Iterator[str]:
    """The main one comes first."""
    difference, error = found["difference"], found["std_error"]
    if difference is not None and error is not None:
        is_clear = abs(difference) > _BEYOND_CHANCE * error
        verdict = f"{names[difference < 0]} does better" if is_clear else "Neither model does clearly better"
        yield (
            f"{verdict} on these rows: the mean deviance of {names[1]} less that of {names[0]} is {difference:.4g}, "
            f"with a standard error of {error:.2g}."
        )
    if test := found["likelihood_ratio"]:
        yield (
            f"Likelihood-ratio test of the further terms of {names[test['larger']]}, on the training rows: "
            f"{test['statistic']:.5g} on {test['df']} degree{'s' * (test['df'] > 1)} of freedom, "
            + (f"p = {test['p_value']:.3g}." if test["p_value"] >= 2e-16 else "p < 2e-16.")
        )
    if (changed := found.get("labels_changed")) is not None:
        yield f"The models give {changed:.1%} of the rows different labels."
    yield from found["notes"]


def band_name(band: dict[str, Any]) -> str:
    lower, upper = band["lower"], band["upper"]
    if lower is None or upper is None:
        return f"below {upper:+.0%}" if lower is None else f"above {lower:+.0%}"
    return f"{lower:+.0%} to {upper:+.0%}"
