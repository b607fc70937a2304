"""Names and levels as the report shows them."""

import numpy as np
import pytest

from glm_engine.printing.cells import printable, table
from glm_engine.printing.summary import message_html
from glm_engine.report.names import label, labels, reading_order


@pytest.mark.parametrize(
    "levels",
    [
        ["<25", "25-29", "30-35", ">35"],
        ["<1l", "1-1.5l", "1.5-2l", ">2l"],
        ["under 5", "5 to 9", "10 to 99", "100+", "unknown"],
        ["(-Inf,-10]", "(-10,-2]", "(-2,5]", "(5,100]", "(100,Inf]"],
        ["$500 or less", "$500-$999", "$1,000-$9,999", "$10k-$50k"],
        ["A-2", "A-10", "B1", "B2", "B10"],
        ["2019-12", "2020-01", "2020-11"],
        ["a", "b", "c3"],
    ],
)
def test_sorted_text_is_read_in_the_order_of_its_numbers(levels):
    stored = sorted(levels)
    assert [stored[at] for at in reading_order(stored)] == levels


def test_a_declared_order_stays():
    assert reading_order(["30+", "20-29", "<20", None]) == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(30))
def test_different_names_never_read_the_same(seed):
    random = np.random.default_rng(seed)
    letters, longest = list("ab \u00a0\n東" if seed % 2 else "ab"), int(random.integers(6, 40))
    stem = random.choice(letters, 80)
    names = list({"".join(np.where(random.random(80) < 0.03, random.choice(letters, 80), stem)) for _ in range(30)})
    shown = labels(names, longest)
    assert len({" ".join(text.split()) for text in shown}) == len(names)
    assert max(map(len, shown)) <= longest + len(" (30)")


def test_what_tells_long_names_apart_is_kept():
    names = [f"Commercial vehicle of {kind} with a trailer, registered abroad" for kind in ("class A", "class B")]
    assert labels([*names, "Car", "Car"], 20) == ["Commer…A…", "Commer…B…", "Car", "Car"]


def test_spaces_and_joiners_stay_and_control_codes_do_not():
    assert label("a\u00a0b\u3000c\u200cd\u202e\n") == "a\u00a0b\u3000c\u200cd··"
    assert printable("a\u00a0b\x1b") == "a\u00a0b\\x1b"


def test_wide_letters_keep_a_table_aligned():
    assert table(["name", "n"], [["東京", 1]]) == "name  n\n東京  1"


def test_only_a_messages_own_backticks_make_code():
    shown = message_html("The model's `family` refuses '`<b>`'; set `firth`.")
    assert shown == "The model&#x27;s <code>family</code> refuses &#x27;`&lt;b&gt;`&#x27;; set <code>firth</code>."
