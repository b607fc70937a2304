"""The summary of a fit. A statistic that is undefined or infinite is None."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from glm_engine.model.frames import summary_frame
from glm_engine.model.search import Search
from glm_engine.model.validation.documents import Scores
from glm_engine.printing.summary import AT_A_GLANCE, summary_html, summary_text
from glm_engine.spec import Level
from glm_engine.stored import Stored

ConstraintKind = Literal["fixed", "min", "max", "monotone"]


class Coefficient(Stored):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    class_: Level | None = Field(None, alias="class")
    estimate: float | None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    lower: float | None = Field(None, description="Of the 95% interval: Wald's, or the profile's if `tests` asks.")
    upper: float | None = None
    ratio: float | None = Field(None, description="exp(estimate), which the summary's `ratio` names. None in a basis.")
    ratio_lower: float | None = None
    ratio_upper: float | None = None
    constraint: ConstraintKind | None = Field(None, description="The kind of constraint that holds it, if one binds.")


class TermTest(Stored):
    name: str
    df: int | float = Field(description="Of the test. For a random effect, which has none, its coefficients.")
    edf: float | None = Field(None, description="The degrees of freedom that it uses.")
    test: Literal["chi2", "F"]
    statistic: float | None
    p_value: float | None


class Variance(Stored):
    model_config = ConfigDict(serialize_by_alias=True)

    group: str
    term: str
    class_: Level | None = Field(None, alias="class")
    std_dev: float
    correlations: dict[str, float | None] = Field({}, description="With the other terms of the same random effect.")


class LevelEffect(Stored):
    level: Level | None
    effect: float = Field(description="On the scale of the linear predictor.")
    std_error: float | None
    credibility: float = Field(description="From 0 to 1: the weight of the level's own rows against the mean of all.")


class VarianceByLevel(Variance):
    levels: list[LevelEffect]


class ConstraintState(Stored):
    name: str
    binds: bool = Field(description="Whether the estimates would differ without it.")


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


class ProductPart(Stored):
    """One of the models of a product."""

    name: str
    family: str
    formula: str | None
    rows: int
    terms: int = Field(ge=0, description="How many of the product's terms are its own. They follow in order.")
    has_exposures: bool = Field(description="Whether it holds what a rating table shows of the training rows.")


class Statistics(Stored):
    """What a model file holds of the summary: all but the estimates."""

    rows: int
    converged: bool
    iterations: int
    classes: list[Level] | None = None
    parameters: dict[str, Any] = {}
    deviance: float | None = None
    null_deviance: float | None = None
    edf: int | float | None = Field(None, description="The degrees of freedom that the fit used. Penalties lower them.")
    df_residual: int | float | None = None
    dispersion: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    test: Literal["t", "z"] | None = Field(None, description="What each coefficient's `statistic` is.")
    df_test: int | None = Field(None, gt=0, lt=2**63, description="Of the t and F tests, and of the intervals.")
    ratio: str | None = Field(None, description='"relativity" under a log link, "odds_ratio" under a logit link.')
    terms: list[TermTest] = Field([], description="A type II test of each term, of the kind that `tests` names.")
    constraints: list[ConstraintState] = []
    parts: list[ProductPart] = Field([], description="The models that it is the product of, if it is one.")
    findings: list[Finding] = []
    holdout: Scores | None = Field(None, description="On the rows that the request's `holdout` kept out of the fit.")
    data_hash: str | None = Field(None, description="Of the values in the columns that the request read, in order.")
    cross_validation: CrossValidation | None = None
    auto: Search | None = Field(None, description="What auto() chose, and why.")
    update_error: float | None = Field(None, description="An update's estimated gap to a refit, in standard errors.")
    losses: list[float] = Field([], description="By iteration, thinned to at most 200.")


class Summary(Statistics):
    deviance_explained: float | None = Field(None, description="1 − deviance / null_deviance.")
    r_squared: float | None = Field(None, description="The same, for least squares.")
    adjusted_r_squared: float | None = None
    tests: Literal["wald", "likelihood"] = Field("wald", description="Where `terms` and the intervals come from.")
    coefficients: list[Coefficient]
    random_effects: list[VarianceByLevel] = []

    def __str__(self) -> str:
        return summary_text(self.model_dump())

    def __repr__(self) -> str:
        return summary_text(self.model_dump(), AT_A_GLANCE)

    def _repr_html_(self) -> str:
        return summary_html(self.model_dump())

    def to_frame(self, part: str = "coefficients") -> Any:
        """A pandas table of the coefficients, the "terms", or the levels of the "random_effects"."""
        return summary_frame(self.model_dump(), part)
