"""Seeded damage to exported models, and everything that a user can then do with one.

For a longer run: python -m tests.export.mutations FIRST_SEED LAST_SEED
"""

import base64
import copy
import io
import json
import random
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from glm_engine import FitError, InputError, Model, to_onnx, to_sql, update
from glm_engine.report.effects import level_effects
from glm_engine.report.features import strengths_of
from tests.export import samples

_NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    0.5,
    -0.5,
    1e-9,
    1e-320,
    1e-200,
    800,
    -800,
    10**9,
    1e30,
    1e200,
    1.7e308,
    -1.7e308,
    10**30,
    10**400,
]
_OTHERS = [None, True, False, "", "x", "count", "region", "\0", "1", [], [[]], [None], {}, float("nan"), float("inf")]
_INTRICATE = ["encoding"] * 6 + ["spec", "memory", "random_effects"] * 2
_OPTIONS = [
    {},
    {"unseen": "average", "include": ["eta", "contributions"]},
    {"include": ["variance"]},
    {"include": ["interval"]},
    {"include": ["interval"], "unseen": "average"},
    {"quantiles": [0.1, 0.9]},
]


@cache
def documents(only_terms=False):
    """With `only_terms`, those that have smooths, groups or constraints."""
    if only_terms:
        return [json.loads(samples.model(name).to_json(with_curvature=True)) for name in samples.TERMS]
    fresh = [json.loads(samples.model(name).to_json(with_curvature=True)) for name in samples.SPECS]
    stored = sorted(Path(__file__).with_name("stored").glob("*.json"))
    return fresh + [json.loads(path.read_text())["model"] for path in stored]


def mutated(seed):
    chance = random.Random(seed)
    kind = documents(only_terms=seed % 2 == 1)
    document = copy.deepcopy(chance.choice(kind))
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        if isinstance(document.get("curvature"), str) and len(document["curvature"]) > 100 and chance.random() < 0.1:
            document["curvature"] = _damaged(document["curvature"], chance)
            break
        _mutate(document, chance.choice(kind), chance)
    return json.dumps(document)


def _mutate(document, donor, chance):
    """Walks down this document and another together, so that it can graft what is valid elsewhere."""
    value = document
    while isinstance(value, dict | list) and value and (value is document or chance.random() < 0.85):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        parent, key = value, chance.choice([*keys, *_INTRICATE] if value is document else keys)
        value, donor = _at(value, key), _at(donor, key)
    move = chance.random()
    if move < 0.3:
        parent[key] = copy.deepcopy(donor)
    elif move < 0.38 and value is not None:
        del parent[key]
    elif move < 0.46 and isinstance(value, list):
        parent[key] = chance.choice([value[::-1], value + copy.deepcopy(value[-1:]), value[1:], value[:1]])
    elif move < 0.85:
        parent[key] = _with_numbers(value, chance.choice(_NUMBERS))
    else:
        parent[key] = copy.deepcopy(chance.choice(_OTHERS))


def _at(value, key):
    try:
        return value[key]
    except (LookupError, TypeError):
        return None


def _with_numbers(value, number):
    return [_with_numbers(part, number) for part in value] if isinstance(value, list) else number


def _damaged(text, chance):
    value = bytearray(base64.b64decode(text))
    if chance.random() < 0.3:
        value[chance.randrange(len(value))] = chance.randrange(256)
        return base64.b64encode(value).decode()
    arrays, buffer = dict(np.load(io.BytesIO(value))), io.BytesIO()
    name = chance.choice(list(arrays))
    array = arrays[name]
    with np.errstate(all="ignore"):
        changes = [
            array * 0,
            array * -1,
            array * 1e200,
            array * 1e-200,
            array[..., :0],
            array[..., 1:],
            array[None],
            array.T,
        ]
        changes += [array.astype(kind) for kind in ("f2", "f4", ">f8", "g", "i1", "c16", "U1")]
    np.savez(buffer, **arrays | {name: chance.choice(changes)})
    return base64.b64encode(buffer.getvalue()).decode()


def exercise(document):
    """Returns whether the file opened. Any failure but the engine's own two is raised."""
    try:
        model = Model.from_json(document)
    except InputError:
        return False
    rows = samples.training(12, 2)
    uses = [lambda options=options: _predict(model, rows, options) for options in _OPTIONS]
    uses += [
        lambda: _dump([model.summary.model_dump(), model.input_schema()]),
        lambda: _dump(model.evaluate(rows)),
        lambda: Model.from_json(model.to_json(with_curvature=True)),
        lambda: _dump(update(model, rows, progress=_stop_early).summary.model_dump()),
        lambda: (strengths_of(model), list(level_effects(model))),
        lambda: (str(model.summary), model._repr_html_()),
        lambda: to_sql(model),
        lambda: to_onnx(model),
    ]
    for use in uses:
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                use()
        except (InputError, FitError):
            continue
    return True


def _predict(model, rows, options):
    prediction = model.predict(rows, **options)
    _dump([prediction.mean, prediction.variance, prediction.label])


def _dump(value):
    json.dumps(value, allow_nan=False, default=np.ndarray.tolist)


def _stop_early(progress):
    """A file may ask for a billion epochs, as a request may. The service ends such a fit by its time limit."""
    if progress["iteration"] > 300:
        raise FitError("Stopped.")


if __name__ == "__main__":
    print(sum(exercise(mutated(seed)) for seed in range(*map(int, sys.argv[1:]))), "files opened")
