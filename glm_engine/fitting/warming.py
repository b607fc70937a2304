"""Small fits that between them use every compiled loop, the most used first."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.design.size import LARGE_LEVELS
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
    yield table, None, {"family": "poisson", "formula": "count ~ s(a, k=4) + (b | f)"}
    yield table, None, {"family": "poisson", "formula": "count ~ auto(a, b, f)"}
    yield from in_each_layout(penalty={"alpha": 0.01, "l1_ratio": 1})
    yield from in_each_layout("perceptron", solver={"learning_rate": 1, "epochs": 1})
    yield from in_each_layout(solver={"method": "sgd", "epochs": 1})
    yield from _with_large_factors()
    yield from _with_sparse_columns()


def _with_sparse_columns() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    matrix, y = sparse.csr_array(np.random.default_rng(0).poisson(0.1, (60, 250))), np.arange(60)
    for family, classes in (("bernoulli", 2), ("softmax", 3)):
        for l1_ratio in (0, 1):
            yield matrix, y % classes, {"family": family, "penalty": {"alpha": 0.01, "l1_ratio": l1_ratio}}
    long_rows = sparse.csr_array(np.random.default_rng(0).poisson(0.5, (60, 250)))
    yield long_rows, y % 2, {"family": "bernoulli", "penalty": {"alpha": 0.5}}
    for family in ("perceptron", "bernoulli"):
        yield matrix[:, :9], y % 2, {"family": family, "solver": {"method": "sgd", "learning_rate": 0.1, "epochs": 1}}


def _with_large_factors() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Sparse partners, conjugate gradients, and the first again with codes too many for 16 bits."""
    random = np.random.default_rng(0)
    for rows, levels, formula in [
        (2 * LONG, (LARGE_LEVELS, 40), "y ~ a + f + (1 | g) + (1 | h)"),
        (8 * LONG, (2000, 2000), "y ~ a + f | g + h"),
        (3 * 2**16, (2**16, 40), "y ~ a + f + (1 | g) + (1 | h)"),
    ]:
        g, h = (random.permutation(np.arange(rows) % count) for count in levels)
        table = {"a": random.normal(size=rows), "f": np.resize(list("uvw"), rows), "g": g, "h": h}
        table["y"] = 1 + random.poisson(np.exp(1 + np.sin(g) + np.cos(h)))
        yield table, None, {"family": "poisson", "formula": formula}
