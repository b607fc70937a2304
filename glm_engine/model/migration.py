"""Older model files, rewritten in today's format. Each step is a change to the JSON document."""

from typing import Any

import numpy as np

from glm_engine.design.encoding import Encoding
from glm_engine.families import FAMILIES
from glm_engine.model.file import SHAPE_NAMES

Document = dict[str, Any]
_EVERY_ROW = ("Complete separation", "Class ")
# A probe marks a row on which it is above 1.
_MARKED = 1e6


def migrated(document: Any) -> Any:
    """What is not a file of an older format is left as it is, for validation to judge."""
    if not isinstance(document, dict) or document.get("format_version") != 1:
        return document
    try:
        for step in (
            _name_kinds_of_term,
            _hold_estimates_once,
            _name_test_df,
            _keep_exposure_as_offset,
            _mark_separated,
        ):
            step(document)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it lacks a part that format 1 has") from None
    return document | {"format_version": 2}


def _name_kinds_of_term(document: Document) -> None:
    document["encoding"]["terms"] = [term | {"kind": "parametric"} for term in document["encoding"]["terms"]]


def _hold_estimates_once(document: Document) -> None:
    """Format 1 repeated them in the summary and the memory. Those that predicted are kept."""
    summary = document["summary"]
    rows = summary.pop("coefficients")
    document["std_errors"] = [row["std_error"] for row in rows] if summary["test"] else None
    summary["parameters"] = {name: value for name, value in summary["parameters"].items() if name not in SHAPE_NAMES}
    if document["memory"]:
        del document["memory"]["table"]


def _name_test_df(document: Document) -> None:
    summary = document["summary"]
    summary["df_test"] = summary["df_residual"] if summary["test"] == "t" else None


def _keep_exposure_as_offset(document: Document) -> None:
    """Such a model predicts and scores as it did, but its sums cannot be added to those of a rate."""
    spec = document["spec"]
    if spec["exposure"] is not None and FAMILIES[spec["family"]].fits_rate:
        document["no_updates"] = "it took `exposure` as an offset, where new rows would be weighted by it"


def _mark_separated(document: Document) -> None:
    """The finding names the levels, or says that all rows are concerned. Of a split along a number it keeps nothing."""
    for finding in (found for found in document["summary"]["findings"] if found["code"] == "separation"):
        probe = np.zeros(len(document["coefficients"][0]))
        if finding["message"].startswith(_EVERY_ROW):
            probe[0] = _MARKED
        elif (encoding := Encoding.model_validate(document["encoding"])).width == len(probe):
            levels, coded = set(finding["levels"]), range(encoding.coded.start, len(probe))
            cells = [column for column in coded if encoding.cell_names(np.array([column]))[0] in levels]
            # Unequal, so that a level and its slope do not cancel.
            probe[cells] = _MARKED * np.random.default_rng(0).uniform(1, 2, len(cells))
        document["separated"] = [probe.tolist()] if probe.any() else None
        return
