"""Which name a refusal offers in place of an unknown one."""

import numpy as np
import pytest

from glm_engine import suggestion

KNOWN = ["offset", "weights", "family", "log", "VehAge", "New York City", "south", "NJ", "zone 12", "y", "0.9", "1", 15]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("Y", "y"),
        ("veh_age", "VehAge"),
        ("newyorkcity ", "New York City"),
        ("lgo", "log"),
        ("wieght", "weights"),
        ("fanilu", "family"),
        ("zoen 12", "zone 12"),
        (" 0.9", "0.9"),
    ],
)
def test_a_slip_is_caught(word, meant):
    assert suggestion(word, KNOWN) == f" Did you mean {meant!r}?"


@pytest.mark.parametrize("word", ["subset", "north", "NM", "x", "zone 13", 0.6, -1, 1.5, "", "y" * 300])
def test_an_unlike_name_is_never_offered(word):
    assert suggestion(word, KNOWN) == ""


def test_a_swap_finds_its_level_among_many():
    random = np.random.default_rng(0)
    levels = ["".join(letters) for letters in random.choice(list("abcdefghijklmnopqrstuvwxyz"), (20_000, 10))]
    for level in levels[::2000]:
        at = random.integers(9)
        swapped = level[:at] + level[at + 1] + level[at] + level[at + 2 :]
        assert suggestion(swapped, iter(levels)) == f" Did you mean {level!r}?"
