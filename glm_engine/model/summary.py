"""The summary of a fit. A statistic that is undefined or infinite is None."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from glm_engine.spec import Level
from glm_engine.stored import Stored


class Coefficient(Stored):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    class_: Level | None = Field(None, alias="class")
    estimate: float | None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    lower: float | None = Field(None, description="Of the 95% Wald interval.")
    upper: float | None = None
    ratio: float | None = Field(None, description="exp(estimate); the summary's `ratio` says what it is called.")
    ratio_lower: float | None = None
    ratio_upper: float | None = None


class TermTest(Stored):
    name: str
    df: int
    test: Literal["chi2", "F"]
    statistic: float | None
    p_value: float | None


class Finding(Stored):
    code: str
    message: str
    columns: list[str] = []
    levels: list[str] = []
    classes: list[Level] = []


class CrossValidation(Stored):
    alphas: list[float]
    deviance: list[float | None] = Field(description="Held out, for each unit of weight.")
    std_error: list[float | None]
    nonzero: list[float] = Field(description="Coefficients that are not 0, averaged over the folds.")


class Summary(Stored):
    rows: int
    converged: bool
    iterations: int
    classes: list[Level] | None = None
    parameters: dict[str, Any] = {}
    deviance: float | None = None
    null_deviance: float | None = None
    df_residual: int | None = None
    dispersion: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    test: Literal["t", "z"] | None = Field(None, description="What each coefficient's `statistic` is.")
    ratio: str | None = Field(None, description='"relativity" under a log link, "odds_ratio" under a logit link.')
    coefficients: list[Coefficient]
    terms: list[TermTest] = Field([], description="A Wald test of each term.")
    findings: list[Finding] = []
    cross_validation: CrossValidation | None = None
    losses: list[float] = Field([], description="By iteration, thinned to at most 200.")
