"""No shortcut changes an answer: alone, in pairs or all together. Each is compared with a fit that takes none."""

import multiprocessing
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import combinations

import numpy as np
import pytest

from tests.engine import shortcuts
from tests.engine.shortcuts import DISPLACES, REQUESTS, SHORTCUTS

# The solver stops within about a millionth of a standard error, and so do two paths of each other.
TOLERANCE = 1e-5
# A ridge's degrees of freedom come from a Hessian that may be one short step old.
EDF_TOLERANCE = 1e-3
EXACT = {"findings", "separated", "marks"}
OF_THE_CODING = {"estimate", "std_error", "term tests", "term edf"}
SEEDS = 3


@pytest.fixture(scope="module")
def checked(request, tmp_path_factory):
    """Runs a function where numba checks every index.

    numba reads that setting once, and its cache does not record it. So this takes a process and a cache of its own.
    """
    kept = getattr(request.config, "cache", None)
    folder = kept.mkdir("numba-with-bounds") if kept else tmp_path_factory.mktemp("numba")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NUMBA_BOUNDSCHECK", "1")
            patch.setenv("NUMBA_CACHE_DIR", str(folder))
            pool.submit(int).result()
        yield cache(lambda function, *arguments: pool.submit(function, *arguments).result())


def withheld(ran, options):
    """What a shortcut may leave out, as the manual says. If it does give a value, that must be right."""
    names = {"mean after an update"} if "rebased columns" in ran else set()
    if "conjugate gradients" in ran and "penalty" in options:
        names |= {"term edf", "term tests", "std_error", "interval", "interval if unseen"}
    if "eliminated factor" in ran and "covariance" in options:
        names |= {"interval if unseen"}
    if "eliminated factor" in ran and isinstance(options.get("covariance"), dict):
        names |= {"test of the largest factor"}
    return names


def tolerance_of(name, ran, options, edf):
    has_ridge = "penalty" in options and options["penalty"].get("l1_ratio", 0) < 1
    if name == "edf" and has_ridge and "conjugate gradients" in ran:
        return 3 / np.sqrt(8 * edf)  # Three standard errors of a sampled trace.
    if name == "term edf" and "rebased columns" in ran and "constraints" in options:
        return 0.05  # Their sum is the same, but nearly collinear terms share it out a little differently.
    return EDF_TOLERANCE if name.endswith("edf") else TOLERANCE


def compare(checked, on, request, seed=0):
    """Returns the shortcuts that ran."""
    plain, unasked = checked(shortcuts.forced, (), request, seed)
    found, ran = checked(shortcuts.forced, on, request, seed)
    assert not unasked
    context, options = f"{request}, seed {seed}, with {on}", REQUESTS[request][2]
    for name in EXACT:
        assert found[name] == plain[name], f"{name} of {context}"
    assert found.keys() <= plain.keys(), context
    # Here other columns are the ones dropped, so the coefficients are those of another coding of the same fit.
    is_recoded = "aliased" in plain["findings"] and ran >= {"rebased columns", "eliminated factor"}
    for name in plain.keys() - EXACT - (OF_THE_CODING if is_recoded else set()):
        ours, theirs = np.array(found.get(name), float), np.array(plain[name], float)
        if name in withheld(ran, options) and np.isnan(ours).all():
            continue
        tolerance = tolerance_of(name, ran, options, plain["edf"])
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, err_msg=f"{name} of {context}")
    return ran


def requests_for(checked, shortcut):
    return [request for request in REQUESTS if shortcut in checked(shortcuts.forced, (shortcut,), request, 0)[1]]


def test_bounds_are_checked(checked):
    with pytest.raises(IndexError):
        checked(shortcuts.read_past_the_end)


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_alone(checked, shortcut):
    runs = [compare(checked, (shortcut,), request) for request in REQUESTS]
    assert shortcut in set.union(*runs)


@pytest.mark.parametrize("pair", list(combinations(SHORTCUTS, 2)), ids=" and ".join)
def test_in_pairs(checked, pair):
    """On a request that takes each of them alone. Some pairs have none: a lasso is never solved as a ridge is."""
    first, second = (requests_for(checked, shortcut) for shortcut in pair)
    if not (shared := [request for request in first if request in second]):
        assert pair[0] in compare(checked, pair, first[0])
        return
    random = np.random.default_rng(zlib.crc32(repr(pair).encode()))
    wanted = {name for name in pair if not any(name in DISPLACES.get(other, ()) for other in pair)}
    runs = (compare(checked, pair, request, int(random.integers(SEEDS))) for request in random.permutation(shared))
    assert any(ran >= wanted for ran in runs)


@pytest.mark.parametrize("name", REQUESTS)
def test_all_together_and_in_random_company(checked, name):
    assert compare(checked, tuple(SHORTCUTS), name)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    for seed in range(SEEDS):
        assert compare(checked, tuple(shortcut for shortcut in SHORTCUTS if random.random() < 0.6), name, seed)
