"""What a model keeps of its validation: the scores of held-out rows, and histograms of the training rows."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from glm_engine.spec import Level
from glm_engine.stored import Stored

Total = float | list[float | None] | None
"""With several classes or shares, one for each."""


class ActualAndExpected(Stored):
    rows: int
    weight: float | None = Field(None, description="The sum of prior weight × trials × exposure.")
    actual: Total = Field(None, description="The weighted sum of the target. With several classes, of each.")
    expected: Total = Field(None, description="The same sum of the predictions.")
    ratio: Total = Field(None, description="actual / expected.")
    lower: Total = Field(None, description="Of the ratio's interval. If the model is right, that should hold 1.")
    upper: Total = None


class Decile(Stored):
    """A tenth of the weight, by predicted rate."""

    decile: int
    rows: int
    weight: float | None
    actual: float | None
    expected: float | None


class Decision(Stored):
    precision: float | None = Field(description="The share of the rows given this label that have it.")
    recall: float | None = Field(description="The share of the rows with this label that are given it.")
    f1: float | None


class BestThreshold(Decision):
    threshold: float


class ClassScores(Decision):
    label: Level
    auc: float | None
    average_precision: float | None


class Scores(ActualAndExpected):
    """A score that does not apply to the family is absent or null. One that these rows leave undefined is null."""

    weights: str | None = Field(None, description="The column by which the scores are weighted, if any.")
    deviance: float | None = None
    mean_deviance: float | None = None
    log_likelihood: float | None = None
    rmse: float | None = None
    mae: float | None = None
    classes: list[Level] | None = None
    cross_entropy: float | None = None
    accuracy: float | None = None
    top_k_accuracy: float | None = Field(None, description="With `top_k`: how often the class is among those.")
    auc: float | None = None
    threshold: float | None = Field(None, description="The probability from which a row was labelled positive.")
    precision: float | None = Field(None, description="Of the positive class; with more than two, the mean of all.")
    recall: float | None = None
    f1: float | None = None
    average_precision: float | None = None
    best_threshold: BestThreshold | None = Field(None, description="The one with the highest F1 on these rows.")
    by_class: list[ClassScores] | None = None
    confusion_matrix: list[list[float]] | None = Field(None, description="Actual classes down, predicted ones across.")
    gini: float | None = None
    deciles: list[Decile] | None = None


class Histogram(Stored):
    edges: list[float] | None = Field(description="Between a number's bins. None for labels, whose levels give them.")
    shares: list[Annotated[float, Field(ge=0, le=1)]] = Field(description="The last is that of the missing values.")
    mean: float | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.edges is not None and (len(self.shares) != len(self.edges) + 2 or self.edges != sorted(self.edges)):
            raise ValueError("a histogram needs increasing edges, and a share for each bin")
        return self


class Histograms(Stored):
    sampled: float = Field(gt=0, description="The shares are as precise as those of this many rows.")
    columns: dict[str, Histogram]
    predictions: list[Histogram] = Field(description="Of the mean, or of each class's.")
