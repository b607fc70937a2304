"""Random expressions in every place that takes one: each gives a sound model or a clear refusal."""

import random
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from glm_engine import EngineError, InputError, Model, fit, to_sql
from tests.export.runtimes import run_sql

ROWS, _RANDOM = 24, np.random.default_rng(0)
DATA = {
    "y": _RANDOM.poisson(3, ROWS),
    "a": _RANDOM.uniform(0.1, 2, ROWS).round(2),
    "k": np.arange(ROWS) % 4,
    "gappy": np.where(np.arange(ROWS) % 5, _RANDOM.normal(size=ROWS), np.nan),
    "flag": np.arange(ROWS) % 3 == 0,
    "g": ["u", "v", "w", None, "u", "v"] * 4,
    "size": pd.Series(["s", "l"] * 12, dtype=pd.CategoricalDtype(["s", "m", "l"])),
    "t": [f"2024-{1 + at % 12:02}-{1 + at:02}" for at in range(ROWS)],
}
LEAVES = [*list(DATA)[1:], "a", "a", "k", "k", "g"]
CONSTANTS = ["0", "1", "2", "-1", "0.5", "1e308", "T", "pi", "Inf", "NA", "NULL", "'u'", "'m'", "'2024-06-01'", "''"]
CONSTANTS += ["c(0, 1, 3)", "1:2", "c('v', 'u')", "[1]", "seq(0, 3, by=0.7)", "quantile(a)", "c(NA, Inf)"]
FORMS = [
    *(
        f"({{}} {sign} {{}})"
        for sign in ["+", "-", "*", "/", "^", "%%", "%/%", "<", ">=", "==", "!=", "&", "|", "%in%", ":"]
    ),
    *(
        f"{name}({{}})"
        for name in [
            "!",
            "-",
            "log",
            "log1p",
            "sqrt",
            "abs",
            "floor",
            "round",
            "sign",
            "cos",
            "is.na",
            "scale",
            "mean",
            "sd",
            "median",
        ]
    ),
    *(
        f"{name}({{}})"
        for name in ["factor", "ordered", "as.numeric", "as.integer", "as.character", "as.Date", "month", "weekday"]
    ),
    *(
        f"{name}({{}}, {{}})"
        for name in ["pmin", "cut", "relevel", "interaction", "factor", "round", "C", "quantile", "seq", "c", "scale"]
    ),
    *("ifelse({}, {}, {})", "ifelse(k > 1, {}, {})", "cut({}, 3)", "cut({}, {}, {})", "factor({}, labels={})"),
    *("cut({}, {}, include.lowest=T, right=F)", "seq({}, {}, length.out={})"),
]
TERMS = ["I({})", "I({})", "I({}):a - 1", "ns({}, knots={})", "poly({}, 2)", "offset({})", "C(k, {})", "a | I({})"]


def expression(chance, depth):
    if not depth or chance.random() < 0.2:
        return chance.choice(LEAVES if chance.random() < 0.7 else CONSTANTS)
    return chance.choice(FORMS).format(*(expression(chance, depth - 1) for _ in range(3)))


def request(chance):
    one, two = (expression(chance, chance.randint(1, 3)) for _ in range(2))
    spec = {"family": "gaussian", "formula": "y ~ 1", "missing": chance.choice(["error", "drop", "impute"])}
    place = chance.choice(["term"] * 5 + ["target", "where", "weights", "offset"])
    if place == "term":
        return spec | {"formula": "y ~ " + chance.choice(TERMS).format(one, two)}
    if place == "target":
        family = chance.choice(["gaussian", "binomial", "quasibinomial", "softmax"])
        return spec | {"formula": f"{one} ~ 1", "family": family}
    return spec | {place: one}


def check(spec, database):
    """Whether the request gave a model, which then predicts the same from its file, row by row and in SQL.

    One whose SQL gives no value at all does not count.
    """
    try:
        model = fit(DATA, **spec)
    except EngineError:
        return False
    stored, complete = Model.from_json(model.to_json()), pd.DataFrame(DATA).dropna()
    assert stored.evaluate(DATA if spec["missing"] != "drop" else complete)["rows"]
    rows = {name: complete[name].tolist() for name in DATA}
    means = stored.predict(rows).mean
    assert np.isfinite(means).all()
    assert stored.predict({name: cells[:1] for name, cells in rows.items()}).mean[0] == pytest.approx(
        means[0], rel=1e-13
    )
    in_sql = run_sql(database, to_sql(model), rows)
    # SQL has no infinity, so a row that passes through one may have no value there.
    np.testing.assert_allclose(np.where(np.isnan(in_sql), means, in_sql), means, rtol=1e-6, atol=1e-6)
    return not np.isnan(in_sql).all()


def test_any_expression_gives_a_model_or_a_clear_refusal():
    chance, fitted = random.Random(0), 0
    with closing(sqlite3.connect(":memory:")) as database:
        for _ in range(600):
            spec = request(chance)
            try:
                fitted += check(spec, database)
            except Exception as error:
                error.add_note(str(spec))
                raise
    assert fitted > 60


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("cut(a, 1:1e9)", "10000 values"),
        ("cut(a, seq(0, 1, by=1e-300))", "10000 values"),
        ("I(k %in% c(" + "1:9000, " * 50 + "1))", "10000 values"),
        (" + ".join(f"scale(a + {at})" for at in range(400)), "learns more"),
        ("I(" + "(" * 30 + "a" + (" + 1" * 9 + ")") * 30 + ")", "nests"),
        ("I(" + "scale(" * 38 + "a + a + a" + ")" * 38 + " + a + a + a)", "nests"),
        ("interaction(" + "g, " * 20 + "k)", "a:b"),
    ],
    ids=lambda value: value[:20],
)
def test_a_short_text_cannot_ask_for_much_work(term, words):
    with pytest.raises(InputError, match=words):
        fit(DATA, family="gaussian", formula=f"y ~ {term}", missing="drop")
