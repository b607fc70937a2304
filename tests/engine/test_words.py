import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from glm_engine import InputError, Model, PredictOptions, Table, fit, predict_together, update
from glm_engine.data.words import words_in

PENALTY = {"alpha": 0.01, "standardize": False}


def reviews(rows=200, seed=0):
    random = np.random.default_rng(seed)
    label = random.integers(2, size=rows)
    filler = [f"w{at}" for at in range(30)]
    texts = [
        " ".join(random.permutation([*random.choice(filler, random.integers(6)), ("Awful!", "GREAT,")[good]]))
        for good in label
    ]
    texts[3:6] = "", texts[0], None
    return {"text": texts, "stars": random.normal(size=rows) + label, "label": label}


@pytest.fixture(scope="module")
def model():
    return fit(reviews(), family="bernoulli", formula="label ~ words(text, ngrams=2) + stars", penalty=PENALTY)


def test_what_a_word_is():
    assert words_in("Don't STOP—it's 5 o_k!") == ["don", "t", "stop", "it", "s", "5", "o_k"]
    assert words_in("don´t ´") == ["don", "t"]
    assert words_in("Café CAFE\u0301 ﬁne हिन्दी, Ärger😀x") == ["café", "café", "fine", "हिन्दी", "ärger", "x"]


@pytest.mark.parametrize("ngrams", [1, 2, 3])
@pytest.mark.parametrize("family", ["bernoulli", "softmax"])
def test_words_are_scikit_learns_counts(family, ngrams):
    data, new = reviews(), reviews(20, seed=1)["text"] + ["never seen w3", "w3 unknown w4"]
    counter = CountVectorizer(ngram_range=(1, ngrams))
    counts = counter.fit_transform([text or "" for text in data["text"]])
    ours = fit(data, family=family, formula=f"label ~ words(text, ngrams={ngrams})", penalty={"alpha": 0.01})
    theirs = fit(counts, data["label"], family=family, penalty=PENALTY)
    names = [f"words(text)[{word}]" for word in counter.get_feature_names_out()]
    found = {(row.name, row.class_): row.estimate for row in ours.summary.coefficients if row.name != "(intercept)"}
    rows = (row for row in theirs.summary.coefficients if row.name != "(intercept)")
    assert found == pytest.approx({(names[int(row.name[1:])], row.class_): row.estimate for row in rows}, abs=1e-6)
    expected = theirs.predict(counter.transform([text or "" for text in new])).mean
    np.testing.assert_allclose(Model.from_json(ours.to_json()).predict({"text": new}).mean, expected, atol=1e-6)


def test_contributions_name_the_words(model):
    found = model.predict([{"text": "Great, great and w1", "stars": 1}], include=["contributions", "eta"])
    estimate = next(row.estimate for row in model.summary.coefficients if row.name == "words(text)[great]")
    assert list(found.contributions)[2:] == ["words(text)[great]", "words(text)[w1]", "words(text)"]
    assert found.contributions["words(text)[great]"] == pytest.approx([2 * estimate])
    assert sum(found.contributions.values()) == pytest.approx(found.eta)


def test_many_rows_name_a_bounded_number_of_words_whatever_their_blocks(model, monkeypatch):
    whole = model.predict(reviews(), include=["contributions", "eta"])
    monkeypatch.setattr("glm_engine.model.cost._BLOCK_ROWS", 30)
    in_blocks = model.predict(reviews(), include=["contributions", "eta"])
    assert len(whole.contributions) == 203
    assert sum(whole.contributions.values()) == pytest.approx(whole.eta)
    np.testing.assert_equal(dict(in_blocks.contributions), dict(whole.contributions))


def test_requests_that_wait_together_do_not_see_each_others_words(model):
    tables = [Table.of([{"text": text, "stars": 0}]) for text in ("great w1", "awful")]
    assert predict_together(model, tables, PredictOptions(include=["contributions"])) is None
    together = predict_together(model, tables, PredictOptions())
    assert [own.mean for own in together] == [model.predict(table).mean for table in tables]


def test_a_perceptron_of_words_goes_on_learning():
    spec = {"family": "perceptron", "formula": "label ~ words(text)", "solver": {"learning_rate": 1, "epochs": 20}}
    first, rows = fit(reviews(), **spec), {"text": ["great", "awful"]}
    assert first.predict(rows).label.tolist() == [1, 0]
    assert update(first, {"text": ["great new", "awful"], "label": [0, 1]}).predict(rows).label.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("words(text, ngrams=2)", "sparse columns for 200 rows.*`penalty`"),
        ("words(text, ngrams=9)", "from 1 to 3"),
        ("words(text, ngram=2)", "no argument 'ngram'"),
        ("words(text, stars)", "one column of text"),
        ("words(blank)", "has no words"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(InputError, match=message):
        fit(reviews() | {"blank": ["?!"] * 200}, family="bernoulli", formula=f"label ~ {term}")


@pytest.mark.parametrize("change", [{"words": ["a", "a"]}, {"phrases": [[5, 3]]}, {"phrases": [[1e9]]}])
def test_a_damaged_vocabulary_is_refused(model, change):
    document = json.loads(model.to_json())
    document["encoding"]["variables"][-1] |= change
    with pytest.raises(InputError, match="a vocabulary needs"):
        Model.from_json(json.dumps(document))


def test_partitions_with_words_of_their_own_give_the_same_model(model):
    frame = dd.from_pandas(pd.DataFrame(reviews()), npartitions=3)
    found = fit(frame, family="bernoulli", formula=model.spec.formula, penalty=PENALTY)
    np.testing.assert_allclose(found.file.coefficients, model.file.coefficients, atol=1e-6)
