"""What to fit and what to predict: the requests that the library, the API and the command share."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
    field_validator,
    model_validator,
)

from glm_engine.errors import Fault, InputError, listing, quote, suggestion
from glm_engine.family_names import FAMILY_FOR, FamilyName

Level = StrictStr | StrictInt | StrictFloat
Progress = Callable[[dict[str, Any]], None]
T = TypeVar("T")
# Without this, ten million bad entries would each get an error of their own.
Several = Annotated[list[T], Field(fail_fast=True)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Parsed(BaseModel):
    @classmethod
    def parse(cls, fields: Any) -> Self:
        """Validate, and raise `InputError` in place of pydantic's error."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            faults = [Fault(None, None, _sentence(entry)) for entry in error.errors(include_url=False)]
            raise InputError(faults[0].message, faults) from None


class Strict(Parsed):
    """A request whose unknown fields are refused with the nearest known name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, fields: Any) -> Any:
        known = cls.model_fields
        for name in fields if isinstance(fields, dict) else ():
            if name not in known:
                remedy = suggestion(name, known) or f" The fields are {listing(known, len(known))}."
                raise ValueError(f"There is no field {quote(name)}.{remedy}")
        return fields


def _sentence(entry: Any) -> str:
    message: str = entry["msg"].removeprefix("Value error, ").rstrip(".")
    if entry["type"] == "literal_error":
        message += "." + suggestion(entry["input"], entry["ctx"]["expected"].split("'")[1::2])
    # Pydantic puts the members of a union into the path; they mean nothing to a user.
    path = ".".join(str(part)[:60] for part in entry["loc"] if str(part).replace("_", "").isalnum())
    return (f"Field '{path}': " if path else "") + message + ("" if message.endswith((".", "?")) else ".")


class Penalty(Strict):
    alpha: Annotated[float, Field(ge=0)] | Literal["cv"] = Field(description='The strength, or "cv" to choose it.')
    l1_ratio: float = Field(0.0, ge=0, le=1, description="0 is ridge, 1 is lasso.")
    standardize: bool = Field(True, description="Penalise a numeric column in units of its standard deviation.")
    folds: int = Field(5, ge=2, le=100)
    n_alphas: int = Field(30, ge=2, le=1000)
    group: str | None = Field(
        None, description="A column whose groups each stay in one fold. Default: the holdout's group, or the cluster."
    )


class SmoothingOptions(Strict):
    method: Literal["REML", "ML"] = Field("REML", description="ML does not integrate the unpenalised coefficients out.")
    select: bool = Field(False, description="Also penalise each smooth's straight part, so that it can shrink to 0.")
    gamma: float = Field(1.0, ge=0.1, le=100, description="Above 1, smoother: as if there were n / gamma rows.")


class Solver(Strict):
    method: Literal["newton", "sgd", "gd"] = "newton"
    max_iter: int | None = Field(None, ge=1, le=10**9, description="Newton iterations at most. Default: 200.")
    tol: Share | None = Field(None, description="Stop within this many standard errors of the optimum.")
    learning_rate: Positive | None = Field(None, description="Apply the textbook rule literally, at this rate.")
    epochs: int | None = Field(None, ge=1, le=10**9, description="Passes of sgd, gd or the perceptron.")
    shuffle: bool = False
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the shuffle and the cross-validation folds.")


class Cluster(Strict):
    cluster: str | Annotated[list[str], Field(min_length=1, max_length=2)] = Field(
        description="The column that names each row's cluster; or two, for two-way clusters."
    )


class Holdout(Strict):
    fraction: Share | None = Field(None, description="The share of the rows, or of the groups, to hold out.")
    group: str | None = Field(None, description="With `fraction`: a column whose groups are each kept whole.")
    seed: int = Field(0, ge=0, lt=2**32, description="With `fraction`: another seed draws other rows.")
    where: str | None = Field(None, description='In place of `fraction`: a condition, such as "year == 2024".')

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.fraction is None) == (self.where is None):
            raise ValueError("Give either `fraction` or `where`")
        if self.where is not None and (self.group is not None or self.seed):
            raise ValueError("`group` and `seed` go with `fraction`, not with `where`")
        return self


class Constraint(Strict):
    monotone: Literal["increasing", "decreasing"] | None = Field(None, description="Of the prediction, in a column.")
    order: Several[Level] | None = Field(None, description="For `monotone` labels, lowest first. Default: their own.")
    min: float | None = Field(None, description="Of a coefficient.")
    max: float | None = None
    fixed: float | None = None
    ratio: Positive | None = Field(None, description="Fixes a coefficient at the logarithm of this.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(value is None for name, value in self if name != "order") or (self.order and not self.monotone):
            raise ValueError("Give `monotone`, `min`, `max`, `fixed` or `ratio`; `order` goes with `monotone`")
        return self


def _plain_tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not (0 < len(key) <= 100 and key.isprintable()) or ":" in key or "=" in key:
            raise ValueError(f"A key must be 1 to 100 printable characters, without : or =, not {quote(key)}")
        if len(value) > 1000 or not value.isprintable():
            raise ValueError(f"The value of {quote(key)} must be 1,000 printable characters at most")
    return tags


Tags = Annotated[dict[str, StrictStr], Field(max_length=100), AfterValidator(_plain_tags)]


class Spec(Strict):
    """The fields of a training request, without its data."""

    family: FamilyName
    link: str | None = Field(None, description='Default: the family\'s first. "canonical" picks the canonical link.')
    target: str | Several[str] | None = Field(None, description="A column; for dirichlet, a list of columns.")
    features: Several[str] | None = Field(None, description="Default: every column with no other role.")
    categorical: Several[str] = Field([], description="Columns to treat as labels although they hold numbers.")
    formula: str | None = Field(None, description="In place of target, features and categorical.")
    intercept: bool = True
    where: str | None = Field(None, description='Keeps the rows for which it holds, such as "year < 2024".')
    weights: str | None = Field(None, description="Prior weights: a column, or a calculation on columns.")
    offset: str | None = Field(None, description="A column or a calculation that is added to the linear predictor.")
    exposure: str | None = Field(None, description="A column by which the mean is multiplied, such as years at risk.")
    trials: str | None = Field(None, description="The binomial's column of trials.")
    classes: Several[Level | bool] | None = Field(None, description="The order of the classes. Default: sorted.")
    positive_class: Level | bool | None = Field(None, description="Which of two classes counts as 1.")
    power: Annotated[float, Field(gt=1, lt=2)] | Literal["estimate"] | None = Field(None, description="Tweedie's.")
    theta: Positive | None = Field(None, description="The negative binomial's θ. Default: estimated.")
    penalty: Penalty | None = None
    smoothing: SmoothingOptions | None = Field(None, description="How smooths and random effects get their strengths.")
    constraints: dict[str, Constraint] | None = Field(None, max_length=1000, description="By column or coefficient.")
    firth: bool = Field(False, description="Firth's bias reduction.")
    covariance: Literal["model", "robust", "HC0", "HC1", "HC3"] | Cluster = Field("model", description="robust is HC0.")
    tests: Literal["wald", "likelihood"] = Field(
        "wald", description="With likelihood, terms get likelihood-ratio tests, and coefficients profile intervals."
    )
    missing: Literal["error", "drop", "impute"] = "error"
    holdout: Holdout | None = Field(None, description="Rows that are not fitted, but scored in `summary.holdout`.")
    threshold: Share | None = Field(None, description="The probability from which `label` is the positive class.")
    solver: Solver = Solver()
    tags: Tags | None = Field(None, description="Pairs of text, by which models can be found.")
    name: str | None = Field(
        None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", description="Makes this the next version of that name."
    )

    @field_validator("family", mode="before")
    @classmethod
    def _not_rs_name(cls, name: Any) -> Any:
        if isinstance(name, str) and name not in get_args(FamilyName):
            bare, has_arguments, _ = name.partition("(")
            if ours := FAMILY_FOR.get(bare.strip().lower().replace(".", "")):
                raise ValueError(f"For {quote(name)}, write {ours}" + ". A link goes in `link`" * bool(has_arguments))
        return name

    @property
    def cluster_columns(self) -> list[str]:
        named = self.covariance.cluster if isinstance(self.covariance, Cluster) else []
        return [named] if isinstance(named, str) else list(dict.fromkeys(named))

    @property
    def fold_group(self) -> str | None:
        """The column whose groups cross-validation keeps whole."""
        held_out = self.holdout.group if self.holdout else None
        named = [self.penalty.group, held_out, *self.cluster_columns] if self.penalty else []
        return next((name for name in named if name is not None), None)

    @property
    def group_columns(self) -> list[str]:
        """Those that only a fit needs: scoring does without them."""
        named = (*self.cluster_columns, self.fold_group, self.holdout.group if self.holdout else None)
        return [name for name in named if name is not None]

    def ungrouped(self) -> Self:
        penalty = self.penalty and self.penalty.model_copy(update={"group": None})
        return self.model_copy(update={"covariance": "model", "penalty": penalty, "holdout": None})


class PredictOptions(Strict):
    include: Several[Literal["eta", "variance", "interval", "prediction_interval", "contributions"]] = []
    level: Share = Field(0.95, description="The intervals' level.")
    quantiles: Several[Share] = Field([], max_length=100, description="Quantiles of y|x to return.")
    unseen: Literal["error", "average"] = "error"
    threshold: Share | None = Field(
        None, description="The probability from which `label` is the positive class. Default: the model's, or 0.5."
    )
    top_k: int | None = Field(None, ge=1, description="Adds each row's likeliest classes and their probabilities.")

    @property
    def needs_covariance(self) -> bool:
        return "interval" in self.include or "prediction_interval" in self.include


class Limits(Strict):
    """The largest problem that a fit accepts."""

    rows: int = 10**10
    columns: int = 100_000
    levels: int = 2_000_000
    terms: int = 20_000
    coefficients: int = Field(50_000, description="Not counting those of the largest factor, or of absorbed ones.")
    sparse_coefficients: int = Field(20_000_000, le=2**26, description="Of a sparse matrix and of words().")
    classes: int = 1000
    curvature: int = Field(
        5000,
        description="Updates and intervals are given up above this many coefficients, or its square in numbers.",
    )
