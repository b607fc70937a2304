"""Small fits that between them use every compiled loop, the most used first."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glm_engine.families.rowwise import LONG


def small_fits() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The arguments of each call to `fit`."""
    matrix, y = np.random.default_rng(0).normal(size=(LONG, 3)), np.arange(LONG) % 2
    table = {"a": matrix[:, 0].copy(), "b": matrix[:, 1].copy(), "y": y, "share": 0.2 + y / 2, "count": 5 * y}
    table |= {"f": np.resize(list("uvw"), LONG), "g": np.resize(list("pqrst"), LONG)}

    def in_each_layout(family: str = "bernoulli", **spec: Any) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
        """numba compiles once for numbers that lie by column, in one column, by row, and strided."""
        for formula in ("y ~ a + b + f + g + a:f", "y ~ a + f"):
            yield table, None, {"family": family, "formula": formula, **spec}
        for numbers in (matrix, matrix[:, :2]):
            yield numbers, y, {"family": family, **spec}

    yield from in_each_layout()
    for family in ("poisson", "negative_binomial"):
        yield table, None, {"family": family, "formula": "count ~ a", "exposure": "share"}
    for family in ("gaussian", "gamma", "tweedie", "beta", "inverse_gaussian"):
        yield table, None, {"family": family, "formula": "share ~ a"}
    for family in ("softmax", "ordinal"):
        yield matrix, np.arange(LONG) % 5, {"family": family}
    yield from in_each_layout(penalty={"alpha": 0.01, "l1_ratio": 1})
    yield from in_each_layout("perceptron", solver={"learning_rate": 1, "epochs": 1})
    yield from in_each_layout(solver={"method": "sgd", "epochs": 1})
