"""The mathematics of each family: its exponential form, its density, and the derivatives of its loss."""

import numpy as np
import pytest
from scipy import special, stats

from glm_engine import Spec, describe_families, fit
from glm_engine.families import family_for
from tests.engine.samples import LINKS, simulate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TRIALS = 6


def family_of(name, link=None):
    return family_for(Spec(family=name, link=link), 3)


def near_the_optimum(name, link, seed):
    """A response, and predictors scattered about those that were fitted to it."""
    data, spec, _ = simulate(name, link, 60, seed)
    model = fit(data, **spec, **({"theta": 2} if name == "negative_binomial" else {}))
    family, eta = model.file.family, np.atleast_2d(model.predict(data, include=["eta"]).eta.T)
    eta = np.maximum(eta, family.link.low + 0.1)  # An optimum may lie on the edge, where no difference can be taken.
    eta = np.r_[eta, np.repeat(np.array(model.file.shape)[:, None], 60, 1)]
    y = np.array([data[part] for part in spec["target"]]) if name == "dirichlet" else data["y"]
    y = family.response(y if family.target == "classes" else y / data.get("n", 1.0))
    return family, y, eta * np.random.default_rng(seed).uniform(0.9, 1.1, eta.shape)


@pytest.mark.parametrize(("name", "link"), LINKS)
@pytest.mark.parametrize("seed", [0, 1])
def test_slope_and_curvature_match_finite_differences(name, link, seed):
    family, y, eta = near_the_optimum(name, link, seed)
    found = family.derive(y, eta, "observed")
    for at, step in enumerate(1e-6 * np.eye(len(eta))[:, :, None]):
        up, down = family.derive(y, eta + step), family.derive(y, eta - step)
        assert found.slope[at] == pytest.approx((up.loss - down.loss) / 2e-6, rel=1e-5, abs=1e-6)
        assert found.curvature[at] == pytest.approx((up.slope - down.slope) / 2e-6, rel=1e-5, abs=1e-6)


def outcomes(name):
    """Values of y, and the measure of each in a sum or an integral over the support."""
    if name in ("bernoulli", "binomial", "poisson", "negative_binomial", "softmax", "ordinal"):
        y = np.arange({"bernoulli": 2, "binomial": TRIALS + 1, "softmax": 3, "ordinal": 3}.get(name, 400))
        return y if name in ("softmax", "ordinal") else y * 1.0, np.ones(len(y))
    t, step = np.linspace(-25, 25, 2001, retstep=True)
    if name == "gaussian":
        return t, np.full(len(t), step)
    if name == "beta":
        return special.expit(t), special.expit(t) * special.expit(-t) * step
    if name == "dirichlet":
        grid = np.meshgrid(t[400:-400:10], t[400:-400:10])
        y = special.softmax([grid[0].ravel(), grid[1].ravel(), 0 * grid[0].ravel()], axis=0)
        return y, y.prod(axis=0) * (10 * step) ** 2
    y = np.exp(t[:1300])
    return (np.r_[0, y], np.r_[1, y * step]) if name == "tweedie" else (y, y * step)


def distribution(family, eta, dispersion):
    """Each outcome's probability by the engine's own log-likelihood, and the derivatives of its loss."""
    y, measure = outcomes(family.name)
    trials = np.full(len(measure), TRIALS if family.name == "binomial" else 1.0)
    response = family.response(y / TRIALS if family.name == "binomial" else y, trials)
    eta = np.repeat(np.array(eta, float)[:, None], len(measure), 1)
    log = -trials * family.derive(response, eta).loss / dispersion
    if family.has_deviance:
        rows = [slice(at, at + 1) for at in range(len(measure))]
        log += [family.saturated(tuple(part[row] for part in response), trials[row], dispersion) for row in rows]
    return y, np.exp(log) * measure, response, eta


def predictors_of(family):
    return {
        "softmax": [0, 0.4, -1],
        "ordinal": [0.3, -0.5, 0.8],
        "dirichlet": [0.7, 1.2, 1.0],
        "beta": [0.2, 2],
        "negative_binomial": [1, 0.7],
    }.get(family.name) or [family.link.eta(np.float64(0.35 if family.edges[1] == 1 else 1.7))]


@pytest.mark.parametrize(("name", "link"), LINKS)
def test_the_density_sums_to_one_and_has_the_predicted_moments(name, link):
    family = family_of(name, link)
    dispersion, eta = 0.4 if family.estimates_dispersion else 1.0, np.array(predictors_of(family))[:, None]
    y, chance, response, etas = distribution(family, eta[:, 0], dispersion)
    y = np.eye(3) if family.target == "classes" else y
    trials, mean = TRIALS if name == "binomial" else 1, family.mean(eta)
    assert chance.sum() == pytest.approx(1, abs=1e-8)
    assert y @ chance == pytest.approx(trials * mean[0], rel=1e-8)
    variance = trials * dispersion * family.variance(mean, eta[family.predictors :, 0], eta)[0]
    assert y**2 @ chance - (y @ chance) ** 2 == pytest.approx(variance, rel=1e-7)
    observed, expected = (family.derive(response, etas, kind) for kind in ("observed", "expected"))
    assert observed.slope @ chance == pytest.approx(0, abs=1e-8)
    exact = slice(1 if family.holds_shape else None)
    assert observed.curvature[exact] @ chance == pytest.approx(expected.curvature[exact] @ chance, abs=1e-7)


def log_beta(eta):
    return special.gammaln(eta).sum() - special.gammaln(eta.sum())


# family → a natural parameter η, T(y), a(η), and the predictors that η means under the default link
FORMS = {
    "gaussian": ([0.8], lambda y: y, lambda e: e[0] ** 2 / 2, lambda e: e),
    "bernoulli": ([-0.4], lambda y: y, lambda e: np.logaddexp(0, e[0]), lambda e: e),
    "binomial": ([0.6], lambda y: y, lambda e: TRIALS * np.logaddexp(0, e[0]), lambda e: e),
    "poisson": ([1.1], lambda y: y, lambda e: np.exp(e[0]), lambda e: e),
    "negative_binomial": (
        [-0.5],
        lambda y: y,
        lambda e: -2 * np.log1p(-np.exp(e[0])),
        lambda e: np.log([2 / np.expm1(-e[0]), 2]),
    ),
    "gamma": ([-0.7], lambda y: y, lambda e: -np.log(-e[0]), lambda e: -np.log(-e)),
    "exponential": ([-0.7], lambda y: y, lambda e: -np.log(-e[0]), lambda e: -np.log(-e)),
    "inverse_gaussian": ([-0.3], lambda y: y, lambda e: -np.sqrt(-2 * e[0]), lambda e: -np.log(-2 * e) / 2),
    "tweedie": ([-1.5], lambda y: y, lambda e: -4 / e[0], lambda e: -2 * np.log(-e / 2)),
    "beta": ([2, 3.5], lambda y: np.log([y, 1 - y]), log_beta, lambda e: np.log([e[0] / e[1], e.sum()])),
    "dirichlet": ([2, 3.5, 2.5], np.log, log_beta, np.log),
    "softmax": ([0, 0.4, -1], lambda y: np.eye(3), special.logsumexp, lambda e: e),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_log_partition_gives_the_moments_of_the_statistic(name):
    family, (natural, statistic, partition, predictors) = family_of(name), FORMS[name]
    natural, dispersion = np.array(natural, float), 0.4 if family.estimates_dispersion else 1.0
    y, chance, _, _ = distribution(family, predictors(natural), dispersion)
    t, steps = np.atleast_2d(statistic(y)), 1e-4 * np.eye(len(natural))

    def slope(at):
        return np.array([partition(at + step) - partition(at - step) for step in steps]) / 2e-4

    bend = np.array([slope(natural + step) - slope(natural - step) for step in steps]) / 2e-4
    assert t @ chance == pytest.approx(slope(natural), rel=1e-6)
    assert t * chance @ t.T - np.outer(t @ chance, t @ chance) == pytest.approx(dispersion * bend, rel=1e-5)


@pytest.mark.parametrize("name", FORMS)
def test_the_loss_is_convex_in_the_natural_parameter(name):
    family, (natural, _, _, predictors), random = family_of(name), FORMS[name], np.random.default_rng(0)
    _, y, _ = near_the_optimum(name, None, 0)

    def loss(at):
        return family.derive(y, np.repeat(np.array(predictors(at))[:, None], 60, 1)).loss

    for first, second in natural * random.lognormal(size=(30, 2, len(natural))):
        assert (loss((first + second) / 2) <= (loss(first) + loss(second)) / 2 + 1e-12).all()


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("dispersion", [1e-3, 0.5, 200])
@pytest.mark.parametrize("rows", [7, 3000])
def test_the_tweedie_density_is_a_poisson_sum_of_gammas(power, dispersion, rows):
    family, y = family_for(Spec(family="tweedie", power=power), 0), np.geomspace(0.5, 6, rows)
    counts, picked = np.arange(1, 40_000)[:, None], y[:: rows // 7]
    terms = stats.poisson.logpmf(counts, picked ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * picked ** (power - 1)
    terms += stats.gamma.logpdf(picked, counts * (2 - power) / (power - 1), scale=scale)
    repeated = np.tile(picked, rows // 7)
    ours = family.saturated(family.response(repeated), np.ones(len(repeated)), dispersion)
    assert ours / (rows // 7) == pytest.approx(special.logsumexp(terms, axis=0).sum(), rel=1e-8)


def test_huge_logits_stay_finite():
    family, eta = family_of("softmax"), np.array([[1e300, -1e300], [0, 0], [1e5, 1e5]])
    assert family.mean(eta).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert family.derive((np.array([0, 1]),), eta).loss.tolist() == [0, 1e5]


def test_every_family_but_the_perceptron_states_its_form():
    formless = [family.name for family in describe_families() if not family.exponential_family]
    assert formless == ["quasipoisson", "quasibinomial", "perceptron"]
