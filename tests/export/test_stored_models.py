"""Files that earlier releases wrote keep opening, and keep their answers. Never rewrite one to make this pass.

To add a model of `samples.SPECS` under today's format: python -m tests.export.test_stored_models NAME
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from glm_engine import Model, update
from tests.arithmetic import without_avx512
from tests.export import samples

FOLDER = Path(__file__).with_name("stored")


def answers(model, rows):
    found = {"mean": model.predict(rows).mean}
    if not model.file.no_intervals:
        found["upper"] = model.predict(rows, include=["interval"]).upper
    if not model.file.no_updates:
        found["mean after an update"] = update(model, rows).predict(rows).mean
    return found


def stored_answers(stored):
    return answers(Model.from_json(json.dumps(stored["model"])), stored["rows"])


@pytest.fixture(scope="module")
def process():
    with without_avx512(), ProcessPoolExecutor(1, get_context("spawn")) as started:
        yield started


def test_there_are_files_of_the_current_version():
    assert list(FOLDER.glob(f"v{samples.model('poisson-log').file.format_version}-*.json"))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_stored_model_keeps_its_answers(path, process):
    stored = json.loads(path.read_text())
    found = process.submit(stored_answers, stored).result()
    assert found.keys() == stored["answers"].keys()
    for name, expected in stored["answers"].items():
        # An update is a fit, and stops within its tolerance of the optimum.
        np.testing.assert_allclose(found[name], expected, rtol=1e-6 if "update" in name else 1e-12, err_msg=name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        model = samples.model(name)
        rows = {column: samples.training(12, 2)[column] for column in model.training_needs.columns}
        stored = {
            "model": json.loads(model.to_json(with_curvature=True)),
            "rows": rows,
            "answers": answers(model, rows),
        }
        with (FOLDER / f"v{model.file.format_version}-{name.replace(' ', '-')}.json").open("x") as file:
            print(json.dumps(stored, separators=(",", ":"), default=np.ndarray.tolist), file=file)
