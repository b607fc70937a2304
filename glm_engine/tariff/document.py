"""The rating table as users get it."""

from typing import Literal

from pydantic import ConfigDict, Field

from glm_engine.spec import Level
from glm_engine.stored import Stored


class RatingRow(Stored):
    levels: list[Level | None] = Field(description="One for each of the table's columns. null is a missing value.")
    relativity: float | None = Field(None, description="Under a log link.")
    effect: float | None = Field(None, description="Under any other link, on its scale.")
    lower: float | None = Field(description="Of the 95% interval.")
    upper: float | None
    exposure: float | None = Field(description="On a line: of the values above the row before, up to this one.")

    @property
    def value(self) -> float | None:
        return self.effect if self.relativity is None else self.relativity


class RatingBand(Stored):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    level: Level
    from_: Level | None = Field(alias="from", description="null at an open end.")
    to: Level | None


class RatingAxis(Stored):
    """How a value of one column finds its rows."""

    read: Literal["label", "band", "line"] = Field(
        description="`label`: the row with that level. `band`: the row of the band that holds it. `line`: on the "
        "straight line through the two nearest rows' log relativities or effects, which goes on beyond the ends."
    )
    is_calculation: bool = Field(description="Whether the column's name is a calculation, to be worked out first.")
    is_time: bool = Field(description="Whether its numbers are dates or instants, in ISO form.")
    bands: list[RatingBand] = Field([], description="Several may have one level.")
    fills: dict[str, Level] = Field({}, description="For a band or calculation: the stand-ins for missing values.")
    closed: Literal["right", "left"] | None = Field(None, description="The end that a band holds.")


class FactorTable(Stored):
    columns: list[str]
    axes: list[RatingAxis] = Field(description="One for each of `columns`.")
    rows: list[RatingRow]
    otherwise: float | None = Field(description="For levels that have no row. If null, those have no price.")
    error: float = Field(description="The most by which it is off the model, within the training range. 0 is exact.")
    rms_error: float | None = Field(description="With `bands`: the root mean square of that, weighted by exposure.")
    exposure_unit: str | None = Field(description="What the rows' `exposure` sums.")
    exposure_is_estimate: bool


class BandingCost(Stored):
    bands: int
    rms_error: float = Field(description="Of the prices, if the tables' errors are unrelated.")
    variance_lost: float = Field(description="The share of the tables' variance on the link scale that is given up.")


class Rating(Stored):
    """The fields of a rating table, from which its files are written."""

    target: str = Field(description="What is predicted.")
    link: str | None
    base: float | None
    base_lower: float | None
    base_upper: float | None
    exposure: str | None = Field(description="The column by which the price is multiplied.")
    offset: str | None = Field(description="The column that is added on the scale of the link.")
    trials: str | None = Field(description="The column by which the probability is multiplied.")
    thresholds: list[float] | None = Field(description="Of the ordinal family.")
    error: float = Field(description="Of all tables together. Under a log link, errors are shares of the price.")
    banding: BandingCost | None
    notes: list[str]
    tables: list[FactorTable]

    @property
    def measure(self) -> Literal["relativity", "effect"]:
        return "relativity" if self.link == "log" else "effect"
