"""The finding that a sandwich is too small, because absorbed levels have used up many of the rows' residuals."""

import math
from collections.abc import Iterator

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.errors import listing
from glm_engine.model.summary import Finding
from glm_engine.spec import Spec

# Levels that number this share of the rows leave the errors about a tenth too small.
_MANY = 0.19


def many_levels(rows: TrainingSet, encoding: Encoding, spec: Spec) -> Iterator[Finding]:
    """A factor whose levels each lie within one cluster does no harm: the cluster's summed score is unchanged."""
    terms = encoding.spanning_terms
    # HC1 and HC3 allow for the levels themselves.
    if spec.covariance in ("model", "HC1", "HC3") or sum(placed.cells for placed in terms) < _MANY * rows.count:
        return
    for way in range(len(spec.cluster_columns)):
        terms = _across_clusters(rows, terms, way)
    levels = sum(placed.cells for placed in terms)
    if _MANY * rows.count <= levels < rows.count:
        columns = encoding.columns_of(np.array([placed.start for placed in terms]))
        yield Finding(
            code="many_levels",
            message=f"{listing(columns)} has {levels} levels for {rows.count} rows, which shrinks the residuals. So "
            f"these standard errors should be about {math.sqrt(rows.count / (rows.count - levels)):.2f} times as "
            "large. Cluster by that column, or by one that holds each of its levels whole.",
            columns=columns,
        )


def _across_clusters(rows: TrainingSet, terms: list[Placed], way: int) -> list[Placed]:
    """Those with a level in several clusters, whose numbers then have a variance."""

    def numbers(block: Block) -> Array:
        assert block.clusters is not None
        return np.asarray(block.clusters[way], float)

    sums, squares = rows.level_sums(numbers), rows.level_sums(lambda block: np.square(numbers(block)))
    varies = squares != np.rint(sums / np.maximum(rows.column_rows, 1)) * sums
    varies |= sums % np.maximum(rows.column_rows, 1) != 0
    return [placed for placed in terms if varies[placed.span].any()]
