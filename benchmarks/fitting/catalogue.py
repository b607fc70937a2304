"""Every benchmark: its problem, its target, its peers and its check."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.fitting import problems, sparse_problems, term_problems
from benchmarks.fitting.checks import Agreement, AtMost, Lowest

OBJECTIVE = Lowest(peer_excess=1e-6, our_excess=1e-8)
# Each tool draws its own folds, and so chooses another alpha. This is 1% of what the columns gain over an intercept.
HELD_OUT_DEVIANCE = Lowest(peer_excess=3e-4, our_excess=3e-4)
# On the scale of the linear predictor. It allows for GPBoost's maximum likelihood beside REML, which lmer and we use.
STD_DEV_TOLERANCE = 0.005
# The panels' standard errors are about 0.001, so this is a hundredth of one.
ESTIMATES_AND_ERRORS = Agreement("fixest", 1e-5)

LBFGS, NEWTON = "scikit-learn (lbfgs)", "scikit-learn (newton-cholesky)"
STATSMODELS = "statsmodels (bfgs)", "statsmodels (newton)"
GPBOOST = "GPBoost (iterative)", "GPBoost (cholesky)"
NEWTON_CG, LIBLINEAR = "scikit-learn (newton-cg)", ("LIBLINEAR (plain intercept)", "LIBLINEAR")
# On sparse rows scikit-learn steps its intercept a hundredth as far, so the two perceptrons end at different θ.
FEW_MISTAKES = AtMost(0.01)


class Benchmark(NamedTuple):
    build: Callable
    title: str
    target: float | None
    """How many times faster than the fastest peer we mean to be."""
    peers: tuple[str, ...]
    """In the order of their first turns. A quick one goes first, since its time limits the others'."""
    check: Lowest | AtMost | Agreement = OBJECTIVE


# skglm's Poisson loss takes neither weights nor an offset, which rules out the motor problems.
# rustystats always drops a factor's first level, so its penalised problems are not the same ones.
_BENCHMARKS = [
    Benchmark(
        term_problems.motor_smooths,
        "freMTPL2, 5 smooths, 3 random effects",
        8,
        ("bam (2 threads)", "bam (1 thread)"),
        AtMost(23.96),
    ),
    Benchmark(
        term_problems.lectures_crossed,
        "InstEval, 3 crossed random effects",
        8,
        ("lmer", *GPBOOST),
        Agreement("lmer", STD_DEV_TOLERANCE),
    ),
    Benchmark(
        term_problems.postcodes,
        "beMTPL97, Poisson, random postcode",
        3,
        ("glmer", "GPBoost"),
        Agreement("glmer", STD_DEV_TOLERANCE),
    ),
    Benchmark(
        term_problems.panel_gaussian,
        "Panel, Gaussian, 105,010 absorbed levels",
        1.5,
        ("fixest", "pyfixest"),
        ESTIMATES_AND_ERRORS,
    ),
    Benchmark(
        term_problems.panel_poisson,
        "Panel, Poisson, 105,010 absorbed levels",
        3,
        ("fixest", "pyfixest"),
        ESTIMATES_AND_ERRORS,
    ),
    Benchmark(problems.motor, "freMTPL2, Poisson", 6, ("glum", NEWTON, LBFGS, "rustystats", "glmnet")),
    Benchmark(problems.motor_tweedie, "freMTPL2, Tweedie, ridge, interactions", 8, ("glum", NEWTON, LBFGS, "glmnet")),
    Benchmark(problems.motor_lasso, "freMTPL2, Poisson, lasso, interactions", 5, ("glum", "glmnet")),
    Benchmark(problems.motor_cv, "freMTPL2, lasso, 5 folds × 30 alphas", 8, ("glmnet", "glum"), HELD_OUT_DEVIANCE),
    Benchmark(
        problems.lectures,
        "InstEval, ridge, 4,128 levels",
        None,
        ("scikit-learn (sparse_cg)", "scikit-learn (lsqr)", "glmnet", "glum", "skglm"),
    ),
    Benchmark(
        problems.logistic,
        "Logistic, 1,000,000 × 50",
        3,
        ("glum", NEWTON, LBFGS, "rustystats", "skglm (lbfgs)", "glmnet"),
    ),
    Benchmark(problems.softmax, "Softmax, 200,000 × 40, 8 classes", 3, (LBFGS, NEWTON, "glmnet")),
    Benchmark(problems.perceptron, "Perceptron, 1,000,000 × 50, 5 epochs", 2, ("scikit-learn",)),
    Benchmark(
        problems.housing, "Housing, gamma, 21,613 × 10", None, ("glum", NEWTON, LBFGS, "rustystats", "skglm", "glmnet")
    ),
    Benchmark(problems.beta, "Beta, 100,000 × 10", 10, STATSMODELS),
    Benchmark(problems.ordinal, "Ordinal, 100,000 × 10, 5 classes", 10, ("polr", *STATSMODELS)),
    Benchmark(
        problems.negative_binomial, "Negative binomial, 100,000 × 10", 10, ("rustystats", *STATSMODELS, "glm.nb")
    ),
    Benchmark(problems.wide_ridge, "Ridge, 5,000 × 2,000", 1, ("scikit-learn (cholesky)",)),
    Benchmark(
        sparse_problems.imdb_ridge,
        "IMDB word pairs, 20,008 × 369,642, ridge",
        2,
        (*LIBLINEAR, "LIBLINEAR (dual, plain intercept)", NEWTON_CG),
    ),
    Benchmark(sparse_problems.imdb_lasso, "IMDB word pairs, lasso", 2, (*LIBLINEAR, "skglm")),
    Benchmark(
        sparse_problems.imdb_perceptron, "IMDB word pairs, perceptron, 5 epochs", 2, ("scikit-learn",), FEW_MISTAKES
    ),
    Benchmark(sparse_problems.imdb_text, "IMDB, raw text to a ridge", 2, (*LIBLINEAR, NEWTON_CG)),
    Benchmark(sparse_problems.sparse_softmax, "Sparse softmax, 20,000 × 50,000, 20 classes", 2, (NEWTON_CG, LBFGS)),
]
BENCHMARKS = {benchmark.build.__name__: benchmark for benchmark in _BENCHMARKS}
