"""Long blocks go through compiled loops, and must give what NumPy and SciPy give."""

import numpy as np
import pytest
from scipy import special

from glm_engine import Spec, fit
from glm_engine.blocks.gram import Gram
from glm_engine.blocks.profile import Moments
from glm_engine.data.shards import fitting
from glm_engine.design.coding import BlockShape
from glm_engine.design.matrix import Design
from glm_engine.families import family_for, rowwise
from glm_engine.families.elementary import exp, log, log1p
from glm_engine.families.special import gamma_orders
from tests.engine.samples import LINKS, column, simulate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = rowwise.LONG + 77
EDGES = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 709.78, 709.79, -708.5, -745.1, -745.2, 5e-324, 1e-310, 1.7e308]
LAYOUTS = {
    "by row": np.ascontiguousarray,
    "by column": np.asfortranarray,
    "some columns": lambda x: np.hstack([x, x])[:, : x.shape[1]],
    "some rows": lambda x: np.asfortranarray(np.vstack([x, x]))[: len(x)],
}


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with fitting():
        yield


def elementary(x):
    return exp(x), log(x), log1p(x)


def test_exp_and_log_are_right_to_the_last_place_over_all_doubles():
    random = np.random.default_rng(0)
    spread = random.normal(size=100_000) * 10.0 ** random.integers(-20, 4, 100_000)
    x = np.r_[EDGES, spread, 1 + spread, random.integers(2**63, size=100_000).view(float)]
    for ours, exact in zip(rowwise.rowwise(elementary, x), elementary(x), strict=True):
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(ours[~finite], exact[~finite])
        np.testing.assert_array_max_ulp(ours[finite], exact[finite], 2)


def test_the_gamma_functions_match_scipy():
    x = np.exp(np.random.default_rng(0).uniform(-30, 30, 50_000))
    log_gamma, digamma, trigamma = gamma_orders(x)
    np.testing.assert_allclose([log_gamma, digamma], [special.gammaln(x), special.digamma(x)], 1e-14, 2e-14)
    np.testing.assert_allclose(trigamma, special.zeta(2, x), 1e-14)


@pytest.mark.parametrize(("name", "link"), LINKS)
@pytest.mark.parametrize("curvature", ["observed", "expected"])
def test_a_long_block_has_the_derivatives_of_its_short_parts(name, link, curvature):
    family, (data, spec, _) = family_for(Spec(family=name, link=link), 3), simulate(name, link, ROWS)
    y = np.array([data[part] for part in spec["target"]]) if name == "dirichlet" else data["y"]
    y = family.response(y if family.target == "classes" else y / data.get("n", 1.0))
    random = np.random.default_rng(1)
    eta = random.normal(size=(family.predictors, ROWS)) * random.choice([0, 1e-9, 1, 5], ROWS)
    eta[0, :6] = 40, -40, 800, -800, np.inf, np.nan
    shapes = np.arange(family.shapes)[:, None] + 0.7

    def derive(rows):
        own = [*eta[:, rows], *shapes] if family.shapes else eta[:, rows]
        return family.derive(tuple(part[..., rows] for part in y), own, curvature)

    whole, short = derive(slice(None)), derive(slice(500))
    valid = np.isfinite(short.loss)
    assert (np.isfinite(whole.loss[:500]) == valid).all()
    assert valid.sum() > 100
    # Where the precision is huge, the two log-gammas that are subtracted have few digits in common.
    within = 1e-6 if name == "dirichlet" else 1e-11
    for long, parts in zip(whole, short, strict=True):
        np.testing.assert_allclose(long[..., :500][..., valid], parts[..., valid], within, within)


@pytest.mark.parametrize(("name", "link"), LINKS)
def test_a_fit_does_not_depend_on_whether_its_formulas_are_compiled(name, link, monkeypatch):
    data, spec, _ = simulate(name, link, ROWS)
    compiled = fit(data, **spec)
    for module in ("families.rowwise", "families.special", "blocks.gram"):
        monkeypatch.setattr(f"glm_engine.{module}.LONG", 10**9)
    plain = fit(data, **spec)
    for field in ("estimate", "std_error"):
        assert column(compiled, field) == pytest.approx(column(plain, field), rel=1e-9)
    statistics = [
        [model.summary[field] for field in ("deviance", "null_deviance", "log_likelihood")]
        for model in (compiled, plain)
    ]
    np.testing.assert_allclose(*np.array(statistics, float), rtol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(12))
def test_the_gram_matrix_is_that_of_the_written_out_design(layout, seed):
    random = np.random.default_rng(seed)
    columns, runs = [0, 1, 2, 3, 4, 5, 8, 9, 17, 63, 64, 70][seed], random.integers(1, 9, random.integers(6))
    codes = (random.integers(runs[:, None], size=(len(runs), ROWS)) + (runs.cumsum() - runs)[:, None]).astype(np.uint16)
    values = random.normal(size=(random.integers(len(runs) + 1), ROWS))
    design = Design(LAYOUTS[layout](random.normal(size=(ROWS, columns))), codes, values)
    width, weights = 1 + columns + runs.sum(), random.normal(size=(2, ROWS))
    gram, matrix = Gram(2, BlockShape(columns, runs.sum())), design.sparse(width).toarray()
    gram.add(design, weights)
    for at, weight in enumerate(weights):
        np.testing.assert_allclose(gram.square(at), (matrix.T * weight) @ matrix, atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moments_in_any_layout(layout):
    random = np.random.default_rng(0)
    values, weight = random.normal(1e6, 1, (ROWS, 3)), random.random(ROWS)
    values[:, 1].sort()
    values[-1, 2] = -5
    found, mean = Moments.of(LAYOUTS[layout](values), weight), np.average(values, 0, weight)
    assert (found.low.tolist(), found.high.tolist()) == (values.min(0).tolist(), values.max(0).tolist())
    assert found.mean == pytest.approx(mean, rel=1e-14)
    assert found.variance == pytest.approx(np.average((values - mean) ** 2, 0, weight), rel=1e-9)
