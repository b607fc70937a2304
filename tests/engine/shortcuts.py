"""Every shortcut that a size or a condition switches on, and the requests on which each is forced on and off.

Only the switches and `read_past_the_end` know the engine's insides. The answers are read through its public names.
"""

import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from math import inf
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from glm_engine import fit, update
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.start import first_point
from tests.engine.samples import column, simulate

ROWS = 640
KEEP = object()


class Shortcut(NamedTuple):
    switches: dict[str, tuple]
    """The values that turn it on and off, by name under `glm_engine`. KEEP leaves a name as it is."""
    sign: str
    """A function that is called when it runs."""
    when: Callable = lambda result, *arguments: True
    """Which calls of that function count."""


def _without_rank(problem, sample, theta, rank, control):
    return first_point(problem, sample, theta, None if problem.family.quadratic else rank, control)


def _with_own_hessian(problem, theta, hessian=None, with_hessian=True, at=Fit.at):
    return at(problem, theta, None, with_hessian)


def _as_if_offset(rows, family, intercept_only=TrainingSet.intercept_only):
    offset = replace(rows.profile.offset, high=rows.profile.offset.high + 1e-300 * ("classes" in family.target))
    return intercept_only(replace(rows, profile=rows.profile._replace(offset=offset)), family)


SAMPLE = {"blocks.sampling.ROWS": (range(20, 10**6), range(10**9, 10**10)), "blocks.sampling._LEAST_PERIOD": (2, KEEP)}
SAMPLE |= {"solvers.start._ROWS_PER_COEFFICIENT": (1, KEEP), "solvers.start._RAREST_FOR_RANK": (0, KEEP)}
MERGED = {"design.slots._ROWS_PER_CELL": (0, inf), "design.slots._ROWS_PER_PAIR": (0, inf)}
LARGE = {"design.size.LARGE_LEVELS": (4, inf)}
PARTNERS = LARGE | {"design.slots._PARTNER_LEVELS": (3, inf), "design.slots._CELLS_PER_ROW": (0, KEEP)}
ITERATED = PARTNERS | {"design.slots._FACTORED_LEVELS": (0, inf)}
# REML stops when little likelihood is left to gain, which two paths reach at different strengths.
ALWAYS = {"selection.reml._SETTLED": 1e-13, "selection.working_model._SETTLED": 1e-13}

# fmt: off
SHORTCUTS = {
    "merged factors": Shortcut(MERGED, "design.slots._merged", lambda slots, *_: slots),
    "tabulated smooths": Shortcut(
        MERGED | {"terms.smooth._MOST_SUPPORT": (KEEP, 0)}, "terms.variables.Number.at_support"),
    "eliminated factor": Shortcut(LARGE, "linalg.levels.Blocks.solve_cross"),
    "sparse partners": Shortcut(PARTNERS, "linalg.cross._add_inner"),
    "sparse sums in parts": Shortcut(
        PARTNERS | {"blocks.gram._PENDING_ENTRIES": (0, inf)}, "blocks.gram._SparseSum.add",
        lambda _, total, *entries: not total.pending),
    "conjugate gradients": Shortcut(ITERATED, "linalg.crossed.Crossed._conjugate_gradients"),
    "threaded gradients": Shortcut(
        ITERATED | {"linalg.crossed._THREAD_ENTRIES": (0, inf), "linalg.crossed.thread_count": (lambda: 2, KEEP)},
        "linalg.crossed.on_threads", lambda _, loop, parts: len(parts) > 1),
    "compiled formulas": Shortcut({"families.rowwise.LONG": (1, inf)}, "families.compiled.apply"),
    "log-gamma by recurrence": Shortcut({"families.special.LONG": (1, inf)}, "families.special.rowwise"),
    "table of counts": Shortcut({"families.special._TABLED_ROWS": (0, inf)}, "families.special._looked_up"),
    "spline of Tweedie's series": Shortcut(
        {"families.tweedie_series._SPLINE_ROWS": (0, inf)}, "families.tweedie_series._pieces"),
    "square by kernel": Shortcut({"blocks.gram.LONG": (1, inf)}, "blocks.dense.add_square"),
    "products of columns": Shortcut({"blocks.gram._SHARED_PRODUCTS": (-inf, inf)}, "blocks.gram.Gram._add_products"),
    "short blocks": Shortcut(
        {"data.sources._BLOCK_ROWS": (range(1, 230), KEEP)}, "design.encoder.blocks_of",
        lambda _, table, width: table.rows < 230),
    "threads": Shortcut(
        {"data.sources._THREAD_ROWS": (1, 10**9), "data.sources.thread_count": (lambda: 2, KEEP),
         "data.shards.thread_count": (lambda: 2, lambda: 1)}, "data.shards._pool"),
    "threaded factoring": Shortcut({"linalg.cholesky._THREAD_SIZE": (12, inf)}, "linalg.cholesky.blas_threads"),
    "sketched knots": Shortcut(
        {"design.quantiles._SKETCH": (50, 10**9)}, "design.learning.quantiles",
        lambda _, values, rows, levels: rows > _value("design.quantiles._SKETCH")),
    "rank on a sample": Shortcut(SAMPLE, "blocks.sampling.gathered"),
    "sample in blocks": Shortcut(
        SAMPLE | {"blocks.sampling._THREAD_VALUES": (0, inf)}, "data.shards.Shards.packed",
        lambda _, shards, count, join: count == 2),
    "start on a sample": Shortcut(
        SAMPLE | {"solvers.start._RAREST_FOR_START": (0, inf)}, "solvers.start._after_sample",
        lambda found, *_: found),
    "start for separated levels": Shortcut(
        {"solvers.start.with_separated_levels": (KEEP, lambda problem, theta, levels: theta)},
        "solvers.start.with_separated_levels", lambda moved, problem, theta, levels: (moved != theta).any()),
    "rank's Gram as the Hessian": Shortcut(
        {"solvers.start.first_point": (KEEP, _without_rank)}, "solvers.start.first_point",
        lambda found, problem, sample, theta, rank, control: rank and found[0].hessian is rank.gram),
    "mean curvature": Shortcut({"solvers.quadratic._DEAR": (0, inf)}, "solvers.start.rough_point"),
    "kept Hessian": Shortcut(
        {"solvers.quadratic._COSTLY": (1e-9, inf)},
        "solvers.quadratic.Quadratic.add_secant", lambda _, model, *points: len(model.secants) > 1),
    "working set": Shortcut(
        {"solvers.solve._SCREEN_ABOVE": (0, inf), "solvers.solve._LEAST_ENTERING": (2, KEEP)},
        "solvers.solve._on_working_set"),
    "ridge by gradients": Shortcut({"solvers.solve._FIRST_ORDER_COST": (0, inf)}, "solvers.solve.batch_steps"),
    "centred columns": Shortcut(
        {"fitting.problems._OFF_CENTRE": (0, inf)}, "blocks.training_set.TrainingSet.centred",
        lambda new, old, _: new is not old),
    "rebased columns": Shortcut(
        {"solvers.rank._SUSPECT": (0.05, KEEP)}, "blocks.training_set.TrainingSet.with_remainders"),
    "suspects at once": Shortcut({"solvers.rank._FEW_SUSPECTS": (0, inf)}, "solvers.rank._random_mix"),
    "precise last step": Shortcut({"solvers.fit._COLLINEAR": (inf, 0)}, "solvers.fit._precise_gradient"),
    "solver's last Hessian": Shortcut(
        {"solvers.fit.Fit.at": (KEEP, _with_own_hessian)}, "solvers.fit.Fit.at",
        lambda found, problem, theta, hessian=None, *_: hessian and found.point.hessian is hessian),
    "null by class": Shortcut(
        {"blocks.training_set.TrainingSet.intercept_only": (KEEP, _as_if_offset)},
        "blocks.training_set.TrainingSet.intercept_only", lambda null, *_: null.of_blocks(null.blocks).count < 10),
    "clusters through the root": Shortcut(
        {"inference.covariance._COLUMNS_PER_SLOT": (10**9, -1)}, "inference.covariance._clustered_through"),
}
# fmt: on

# Where both are forced, the first takes the place of those after it.
DISPLACES = {
    "conjugate gradients": ["eliminated factor", "sparse partners", "ridge by gradients", "suspects at once"],
    "threaded gradients": ["eliminated factor", "sparse partners", "ridge by gradients", "suspects at once"],
    "eliminated factor": ["ridge by gradients"],
    "sparse partners": ["ridge by gradients"],
    "sparse sums in parts": ["ridge by gradients"],
    "products of columns": ["square by kernel"],
    "rank on a sample": ["rank's Gram as the Hessian"],
    "sample in blocks": ["rank's Gram as the Hessian"],
    "start on a sample": ["mean curvature", "rank's Gram as the Hessian"],
    "rebased columns": ["start on a sample"],
    "kept Hessian": ["solver's last Hessian"],
    "working set": ["solver's last Hessian"],
    "ridge by gradients": ["mean curvature", "solver's last Hessian"],
}

LASSO, RIDGE = {"alpha": 0.02, "l1_ratio": 1}, {"alpha": 0.02}
ROBUST, CLUSTERED = {"covariance": "robust"}, {"covariance": {"cluster": "site"}}
CONSTRAINTS = {"step": {"monotone": "decreasing"}, "near": {"max": 0.1}, "z0": {"fixed": 0.05}}
REQUESTS = {
    "least squares": ("gaussian", "y ~ a + near + ns(b, df=3) + g + f + h", {"weights": "w"}),
    "interactions": ("poisson", "y ~ a + near + g * f + b:g + h", {"exposure": "w"}),
    "one large factor": ("gamma", "y ~ a + near + b + g + h", {"covariance": {"cluster": "f"}}),
    "aliased": ("bernoulli", "y ~ a + near + I(2 * a) + g + f + nested", {"link": "probit", "weights": "w"}),
    "separated": ("poisson", "some ~ a + near + g + f + h", {}),
    "numbers": ("bernoulli", "y ~ a + near + ns(b, df=3) + z0 + z1 + z2", {}),
    "shape": ("negative_binomial", "y ~ a + near + ns(b, df=3) + g + f + h", {}),
    "shares": ("beta", "y ~ a + near + g + f + h - 1", {"offset": "b"}),
    "series": ("tweedie", "y ~ a + near + g + f", {"exposure": "w"}),
    "classes": ("softmax", "y ~ a + near + b + g + f", {}),
    "order": ("ordinal", "y ~ a + near + g + f + h", {}),
    "lasso": ("poisson", "y ~ a + ns(b, df=3) + z0 + z1 + z2 + g + f + h", {"penalty": LASSO}),
    "elastic net": ("bernoulli", "y ~ a + b + z0 + z1 + z2 + g + f + h", {"penalty": LASSO | {"l1_ratio": 0.5}}),
    "ridge": ("poisson", "y ~ a + near + ns(b, df=3) + b:g + g + f + h", {"penalty": RIDGE}),
    "ridge of classes": ("softmax", "y ~ a + near + b + z0", {"penalty": RIDGE}),
    "lasso of classes": ("softmax", "y ~ a + b + z0 + z1 + g + f", {"penalty": LASSO}),
    "firth": ("bernoulli", "y ~ a + near + g + f", {"firth": True}),
    "boundary": ("poisson", "y ~ a + near + g + f", {"link": "identity"}),
    "robust": ("poisson", "y ~ a + near + g + f + h + b:h", ROBUST),
    "clustered classes": ("softmax", "y ~ a + near + g + h", CLUSTERED),
    "smooths": ("poisson", "y ~ z0 + s(step, k=6) + s(b, k=5, by=g) + g + h", {"exposure": "w"}),
    "random effects": ("gaussian", "y ~ z0 + ns(b, df=3) + (1 | band) + (1 | g)", {"weights": "w"}),
    "random slopes": ("gamma", "varied ~ a + near + g + (b | site) + (1 | band)", ROBUST),
    "absorbed": ("gaussian", "y ~ a + near + ns(b, df=3) + g | site + h + f", {"weights": "w"} | CLUSTERED),
    "absorbed and separated": ("poisson", "some ~ a + near + g | site + h", ROBUST),
    "absorbed and nested": ("bernoulli", "y ~ a + near + b | nested + f + h", {}),
    "constraints": ("poisson", "y ~ a + near + z0 + C(step) + g + site", {"constraints": CONSTRAINTS}),
    "monotone smooth": ("gamma", "y ~ s(step, k=6) + near + z0 + g + (1 | band)", {"constraints": CONSTRAINTS}),
}


def sample(family, link, seed):
    data, _, _ = simulate(family, link, ROWS, seed)
    random = np.random.default_rng([seed, 1])
    data |= {f"z{at}": random.normal(3, 1, ROWS) for at in range(3)}
    data |= {"f": random.choice(list("pqrs"), ROWS), "h": random.choice(list("ABCDEFG"), ROWS)}
    data |= {"near": data["a"] + random.normal(0, 0.1, ROWS), "w": random.uniform(0.5, 2, ROWS)}
    site, slopes = random.integers(20, size=ROWS), random.normal(0, 0.4, (20, 2))
    data |= {"site": np.char.add("s", site.astype(str)), "step": np.round(4 * np.abs(data["a"] + 0.3) ** 2)}
    data |= {"band": np.char.add("b", np.digitize(data["a"], np.linspace(-1, 1, 9)).astype(str))}
    data |= {"varied": data["y"] * np.exp(slopes[site, 0] + slopes[site, 1] * data["b"] + np.sin(9 * data["a"]))}
    return data | {"nested": np.char.add(data["g"], data["f"]), "some": data["y"] * (data["h"] != "C")}


def answers(request, seed):
    """All that a user reads from the fit, and from an update of it."""
    family, formula, options = REQUESTS[request]
    data = sample(family, options.get("link"), seed)
    model = fit(data, family=family, formula=formula, **options)
    summary, prediction = model.summary, model.predict(data)
    found = {"findings": [finding.code for finding in summary.findings], "separated": prediction.separated}
    found |= {"marks": [row.constraint for row in summary.coefficients]}
    found |= {name: summary[name] for name in ("deviance", "null_deviance", "dispersion", "log_likelihood", "edf")}
    found |= {"mean": prediction.mean, "std_error": column(model, "std_error")}
    tests = {term.name: term.statistic for term in summary.terms}
    found |= {"test of the largest factor": tests.pop("h", None), "term tests": list(tests.values())}
    found |= {"term edf": [(term.df, term.edf) for term in summary.terms]}
    levels = [level for variance in summary.random_effects for level in variance.levels]
    found |= {"std_dev": [variance.std_dev for variance in summary.random_effects]}
    found |= {"levels": [(level.effect, level.std_error, level.credibility) for level in levels]}
    if not prediction.separated:
        unseen = data | {name: np.where(np.arange(ROWS) % 2, data[name], "new") for name in ("h", "site")}
        found |= {"estimate": column(model), "mean if unseen": model.predict(unseen, unseen="average").mean}
        if not model.file.no_intervals:
            bounds = model.predict(unseen, unseen="average", include=["interval"])
            found["interval"] = [bounds.lower[1::2], bounds.upper[1::2]]
            found["interval if unseen"] = [bounds.lower[::2], bounds.upper[::2]]
    if not model.file.no_updates:
        found["mean after an update"] = update(model, sample(family, options.get("link"), seed + 1)).predict(data).mean
    return found


def forced(on, request, seed):
    """The answers with these shortcuts on and all others off, and the shortcuts that were seen to run."""
    values = {name: off for shortcut in SHORTCUTS.values() for name, (_, off) in shortcut.switches.items()}
    values |= {name: value for chosen in on for name, (value, _) in SHORTCUTS[chosen].switches.items()}
    ran = set()
    with ExitStack() as stack:
        for name, value in (values | ALWAYS).items():
            if value is not KEEP:
                stack.enter_context(patch.object(*_place(name), value))
        for name, shortcut in SHORTCUTS.items():
            stack.enter_context(patch.object(*_place(shortcut.sign), _watched(name, shortcut, ran)))
        return answers(request, seed), ran


def read_past_the_end():
    _value("blocks.coded.gather")(np.full((1, 1), 5, np.uint16), np.empty((0, 1)), np.zeros(2), np.zeros(1))


@cache
def _place(name):
    owner, attribute = name.rsplit(".", 1)
    return pkgutil.resolve_name(f"glm_engine.{owner}"), attribute


def _value(name):
    return getattr(*_place(name))


def _watched(name, shortcut, ran):
    function = _value(shortcut.sign)

    def watch(*arguments, **options):
        result = function(*arguments, **options)
        if shortcut.when(result, *arguments):
            ran.add(name)
        return result

    return watch
