"""R's answers on real data, frozen by generate.py. Each line of data.jsonl credits its data set."""

import json
from pathlib import Path

import pytest

from tests.reference.comparison import differences, tolerance


def read(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


DATA = {entry["source"]: entry["data"] for entry in read("data.jsonl")}


@pytest.mark.parametrize("case", read("answers.jsonl"), ids=lambda case: f"{case['spec']['family']}-{case['source']}")
def test_the_fit_is_rs(case):
    found = differences(DATA[case["source"]], case["new"], case["spec"], case["answer"])
    assert max(found.values()) <= tolerance(case["spec"]), found
