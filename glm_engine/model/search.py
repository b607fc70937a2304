"""What `auto()` chose, and why."""

from typing import Literal

from pydantic import Field

from glm_engine.stored import Stored


class Chosen(Stored):
    name: str = Field(description="Of the term, as in `terms` and in a prediction's contributions.")
    columns: list[str]
    shape: Literal["line", "curve", "levels", "interaction"]
    edf: float = Field(description="The degrees of freedom that it used in the search.")
    evidence: float = Field(description="By how much the log marginal likelihood would fall without it.")
    importance: float = Field(description="Its standard deviation over the rows, on the scale of the linear predictor.")
    reason: str


class LeftOut(Stored):
    name: str
    reason: str


class Search(Stored):
    rows: int = Field(description="Those that the search used. The final fit uses all.")
    dispersion: float = Field(description="The noise against which the evidence was weighed.")
    tried: int = Field(description="How many interactions were scored.")
    terms: list[Chosen] = Field(description="The most important first.")
    left_out: list[LeftOut]
