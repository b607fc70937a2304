"""Every shortcut that a size or a condition switches on, and the requests on which each is forced on and off.

Only `SHORTCUTS` and `read_past_the_end` know the engine's insides. The answers are read through its public names.
"""

import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from math import inf
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from glm_engine import fit, update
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


SAMPLE = {"blocks.sampling.ROWS": (range(20, 10**6), range(10**9, 10**10)), "blocks.sampling._LEAST_PERIOD": (2, KEEP)}
SAMPLE |= {"solvers.descent._ROWS_PER_COEFFICIENT": (1, KEEP), "solvers.descent._ROWS_TO_SETTLE": (0, KEEP)}
LARGE = {"solvers.likelihood._LARGE_LEVELS": (4, inf)}

# fmt: off
SHORTCUTS = {
    "merged factors": Shortcut(
        {"blocks.merging._ROWS_PER_CELL": (0, inf), "blocks.merging._ROWS_PER_PAIR": (0, inf)},
        "blocks.merging.Merging.merge"),
    "eliminated factor": Shortcut(LARGE, "solvers.hessian.Hessian._without_lead"),
    "sparse elimination": Shortcut(LARGE | {"solvers.hessian._SPARSE_SHARE": (1, -1)}, "solvers.hessian.csr_array"),
    "crossed factors": Shortcut(
        LARGE | {"solvers.likelihood._FEW_OTHERS": (inf, 0)}, "solvers.hessian._Iteration.solve"),
    "compiled formulas": Shortcut({"families.rowwise.LONG": (1, inf)}, "families.compiled.apply"),
    "log-gamma by recurrence": Shortcut({"families.special.LONG": (1, inf)}, "families.special.rowwise"),
    "table of counts": Shortcut({"families.special._TABLED_ROWS": (0, inf)}, "families.special._looked_up"),
    "spline of Tweedie's series": Shortcut(
        {"families.tweedie_series._SPLINE_ROWS": (0, inf)}, "families.tweedie_series._pieces"),
    "square by kernel": Shortcut({"blocks.gram.LONG": (1, inf)}, "blocks.dense.add_square"),
    "products of columns": Shortcut({"blocks.gram._MANY_WEIGHTS": (-inf, inf)}, "blocks.gram.Gram._add_products"),
    "short blocks": Shortcut(
        {"data.sources._BLOCK_ROWS": (range(1, 230), KEEP)}, "design.reading.blocks_of",
        lambda _, table, width: table.rows < 230),
    "threads": Shortcut(
        {"data.sources._THREAD_ROWS": (1, 10**9), "data.sources.thread_count": (lambda: 2, KEEP),
         "data.shards.thread_count": (lambda: 2, lambda: 1)}, "data.shards._pool"),
    "threaded factoring": Shortcut({"solvers.cholesky._THREADED_SIZE": (12, inf)}, "solvers.cholesky.blas_threads"),
    "sketched knots": Shortcut(
        {"design.learning._SKETCH": (50, 10**9)}, "design.learning.quantiles",
        lambda _, values, rows, levels: rows > _value("design.learning._SKETCH")),
    "rank on a sample": Shortcut(SAMPLE, "blocks.sampling.gathered"),
    "sample in blocks": Shortcut(
        SAMPLE | {"blocks.sampling._THREAD_VALUES": (0, inf)}, "data.shards.Shards.packed",
        lambda _, shards, count, join: count == 2),
    "start on a sample": Shortcut(
        SAMPLE | {"solvers.descent._ROWS_TO_START": (0, inf)}, "solvers.descent.newton",
        lambda _, objective, *rest: objective.count < ROWS * 0.6),
    "mean curvature": Shortcut({"solvers.control._DEAR": (0, inf)}, "solvers.descent.rough_point"),
    "kept Hessian": Shortcut(
        {"solvers.newton._PATIENCE": (1e9, 0), "solvers.newton._SPARED_COST": (0, inf)},
        "solvers.quadratic.Quadratic.learn", lambda _, model, *points: len(model.secants) > 1),
    "working set": Shortcut(
        {"solvers.descent._SCREEN_ABOVE": (0, inf), "solvers.descent._LEAST_ENTERING": (2, KEEP)},
        "solvers.descent.Descent._on_working_set"),
    "ridge by gradients": Shortcut({"solvers.descent._FIRST_ORDER_COST": (0, inf)}, "solvers.descent.batch_steps"),
    "centred columns": Shortcut(
        {"fitting.estimate._OFF_CENTRE": (0, inf)}, "blocks.rows.Rows.centred", lambda new, old, _: new is not old),
    "rebased columns": Shortcut({"solvers.rank._SUSPECT": (0.05, KEEP)}, "blocks.rows.Rows.extended"),
    "suspects at once": Shortcut({"solvers.rank._FEW_SUSPECTS": (0, inf)}, "solvers.rank._random_mix"),
    "precise last step": Shortcut({"fitting.conclusion._COLLINEAR": (inf, 0)}, "fitting.conclusion._precise_gradient"),
    "solver's last Hessian": Shortcut(
        {"solvers.newton._RECENT": (KEEP, -inf), "solvers.newton._EXACT_STEP": (KEEP, -inf)},
        "fitting.conclusion.last_pass", lambda _, likelihood, theta, with_hessian=True: not with_hessian),
    "null from the first pass": Shortcut(
        {"fitting.training.flat_start": (KEEP, lambda _: None)}, "fitting.training.fit_null",
        lambda _, null, start: start is not None),
    "null by class": Shortcut(
        {"blocks.rows._one_row_for_each_class": (KEEP, lambda *_: False)}, "blocks.rows._one_row_for_each_class",
        lambda alike, *_: alike),
}
# fmt: on

# Where both are forced, the first takes the place of those after it.
DISPLACES = {
    "crossed factors": ["eliminated factor", "sparse elimination", "ridge by gradients"],
    "eliminated factor": ["ridge by gradients"],
    "sparse elimination": ["ridge by gradients"],
    "products of columns": ["square by kernel"],
    "start on a sample": ["mean curvature", "null from the first pass"],
    "rebased columns": ["start on a sample"],
    "kept Hessian": ["solver's last Hessian"],
    "working set": ["solver's last Hessian", "null from the first pass"],
    "ridge by gradients": ["mean curvature", "solver's last Hessian", "null from the first pass"],
}

LASSO, RIDGE = {"alpha": 0.02, "l1_ratio": 1}, {"alpha": 0.02}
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
}


def sample(family, link, seed):
    data, _, _ = simulate(family, link, ROWS, seed)
    random = np.random.default_rng([seed, 1])
    data |= {f"z{at}": random.normal(3, 1, ROWS) for at in range(3)}
    data |= {"f": random.choice(list("pqrs"), ROWS), "h": random.choice(list("ABCDEFG"), ROWS)}
    data |= {"near": data["a"] + random.normal(0, 0.1, ROWS), "w": random.uniform(0.5, 2, ROWS)}
    return data | {"nested": np.char.add(data["g"], data["f"]), "some": data["y"] * (data["h"] != "C")}


def answers(request, seed):
    """All that a user reads from the fit, and from an update of it."""
    family, formula, options = REQUESTS[request]
    data = sample(family, options.get("link"), seed)
    model = fit(data, family=family, formula=formula, **options)
    summary, prediction = model.summary, model.predict(data)
    found = {"findings": [finding.code for finding in summary.findings], "separated": prediction.separated}
    found |= {name: summary[name] for name in ("deviance", "null_deviance", "dispersion", "log_likelihood", "edf")}
    found |= {"mean": prediction.mean, "std_error": column(model, "std_error")}
    if not prediction.separated:
        found["estimate"] = column(model)
    if not model.file.no_updates:
        found["mean after an update"] = update(model, sample(family, options.get("link"), seed + 1)).predict(data).mean
    return found


def forced(on, request, seed):
    """The answers with these shortcuts on and all others off, and the shortcuts that were seen to run."""
    values = {name: off for shortcut in SHORTCUTS.values() for name, (_, off) in shortcut.switches.items()}
    values |= {name: value for chosen in on for name, (value, _) in SHORTCUTS[chosen].switches.items()}
    ran = set()
    with ExitStack() as stack:
        for name, value in values.items():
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
