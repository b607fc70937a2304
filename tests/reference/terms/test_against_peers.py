"""The answers of mgcv, lme4 and fixest, frozen by generate.py. Each line of data.jsonl credits its data set."""

import json
from pathlib import Path

import pytest

from tests.reference.terms.comparison import TOLERANCE, differences


def read(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


DATA = {entry["source"]: entry["data"] for entry in read("data.jsonl")}


@pytest.mark.parametrize("case", read("answers.jsonl"), ids=lambda case: f"{case['peer']}-{case['source']}")
def test_the_fit_is_the_peers(case):
    found = differences(DATA[case["source"]], case)
    assert {name: size for name, size in found.items() if not size <= case["within"].get(name, TOLERANCE)} == {}
