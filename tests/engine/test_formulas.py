import random

import numpy as np
import pytest

from glm_engine import EngineError, InputError, Model, Spec, fit, needs
from tests.engine.samples import column, findings, rows_of, simulate

DATA = simulate("gaussian", rows=60)[0] | {"h": np.resize(list("pq"), 60), "k": np.arange(60) // 15 + 1}


def model_of(formula, data=DATA):
    return fit(data, family="gaussian", formula=formula)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("1", "(intercept)"),
        ("a * g", "(intercept) a g[v] g[w] a:g[v] a:g[w]"),
        ("a:g", "(intercept) a:g[u] a:g[v] a:g[w]"),
        ("g + h - 1", "g[u] g[v] g[w] h[q]"),
        ("0 + a", "a"),
        ("a * b - a", "(intercept) b a:b"),
        ("a:b + b:a + a:a", "(intercept) a a:b"),
        ("h / a", "(intercept) h[q] h[p]:a h[q]:a"),
        (". - g - k", "(intercept) a b h[q]"),
        ("(a + b + k)^2", "(intercept) a b k a:b a:k b:k"),
        ("C(k, ref=3)", "(intercept) k[1] k[2] k[4]"),
        ('C(g, ref="w") + log( k )', "(intercept) g[u] g[v] log(k)"),
        ("I(a ^ 2) + I(a**2)", "(intercept) I(a^2)"),
    ],
)
def test_terms_expand_as_in_r(right, names):
    assert [c.name for c in model_of(f"y ~ {right}").summary.coefficients] == names.split()


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("I(-a^2)", lambda a, k: -(a**2)),
        ("I(2^k^-1)", lambda a, k: 2 ** (1 / k)),
        ("I(a - k - 1)", lambda a, k: a - k - 1),
        ("I(a / k / 2 * 3)", lambda a, k: a / k * 1.5),
        ("log(1e1 + sqrt(k) * a)", lambda a, k: np.log(10 + np.sqrt(k) * a)),
    ],
)
def test_arithmetic_has_rs_precedence(term, value):
    assert column(model_of(f"y ~ {term} - 1", DATA | {"y": value(DATA["a"], DATA["k"])})) == pytest.approx([1])


def test_back_quotes_take_any_name():
    data = {"sale price": DATA["y"], "a+b (m²)": DATA["a"], "C": DATA["g"], "log": DATA["k"]}
    model = model_of("`sale price` ~ `a+b (m²)` + C + log(log)", data)
    assert column(model) == pytest.approx(column(model_of("y ~ a + g + log(k)")))


def test_cut_closes_on_the_right_and_leaves_both_ends_open():
    model = model_of("y ~ cut(k, [1, 3]) - 1", DATA | {"y": DATA["k"]})
    assert model.predict({"k": [-1e9, 1, 1.001, 3, 1e9]}).mean == pytest.approx([1, 1, 2.5, 2.5, 4])


def test_knots_and_levels_are_stored():
    model = model_of("y ~ bs(a, df=5) + ns(b, df=3):h + poly(k, 2) + g")
    alone = Model.from_json(model.to_json()).predict(rows_of(DATA, [11]))
    assert alone.mean[0] == pytest.approx(model.predict(DATA).mean[11])


def test_a_column_serves_as_number_and_factor():
    formula = "y ~ C(k) + k:h + k"
    model, apart = model_of(formula), model_of("y ~ C(k) + n:h + n", DATA | {"n": DATA["k"]})
    assert column(model) == pytest.approx(column(apart), nan_ok=True)
    assert needs(Spec(family="gaussian", formula=formula), list(DATA)).labels == []
    assert "k" not in model.needs.labels
    found = model_of("y ~ k + C(k)").predict(DATA, include=["contributions"])
    assert sum(found.contributions.values()) == pytest.approx(found.mean)


@pytest.mark.parametrize("df", range(2, 8))
def test_a_natural_spline_is_straight_at_its_ends_even_if_knots_are_tied_there(df):
    model = model_of(f"y ~ ns(a, df={df})", DATA | {"a": np.minimum(DATA["a"], 0.3)})
    inside, beyond = (model.predict({"a": at + np.array([-1e-4, 0, 1e-4])}).mean for at in (0.2998, 2))
    assert (np.diff(inside, 2)[0] / 1e-8, np.diff(beyond, 2)[0] / 1e-8) == pytest.approx((0, 0), abs=0.3)


def test_knots_tied_at_an_end_leave_the_space_of_the_other_knots():
    data = DATA | {"a": np.clip(DATA["a"], -0.4, 0.3)}
    knot = float(np.median(data["a"]))
    tied, plain = model_of("y ~ bs(a, df=6)", data), model_of(f"y ~ bs(a, knots=[{knot}])", data)
    assert tied.predict(data).mean == pytest.approx(plain.predict(data).mean)
    assert "aliased" in findings(tied)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ a +", "position 7"),
        ("y a", "position 2"),
        ("y ~ a b", "position 6"),
        ("y ~ lgo(a)", "position 4.*Did you mean 'log'"),
        ("y ~ `a", "position 4.*not closed"),
        ("y ~ a^2", r"I\(x\^2\)"),
        ("log(a) ~ b", r"finite 'log\(a\)'.*`where`"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ cut(a, [2, 1])", "increasing"),
        ("y ~ poly(k, 4)", "distinct"),
        ("y ~ bs(a, df=2)", "at least 3"),
        ('y ~ C(g, ref="x")', "no level 'x'"),
        ("y ~ log(a)", "'a'.*row 1"),
        ("y ~ log(g)", "'g'"),
        ("y ~ aa", "Did you mean 'a'"),
        ("y ~ y", "both the target"),
        ("y ~ " + "(" * 5000, "nests"),
        ("y ~ I(" + "-" * 5000, "nests"),
        ("y ~ " + "*".join(f"(a{i} + b{i} + c{i})" for i in range(11)), "limit"),
    ],
    ids=lambda value: value[:24],
)
def test_errors_point_at_their_cause(formula, words):
    with pytest.raises(InputError, match=words):
        model_of(formula)


PIECES = [
    *"abghky.0123++-:*/^~(()),=[]`'\"\\;é\0",
    *("-1", "1e400", "0.5", "df", "ref", "knots", "raw", "TRUE"),
    *("|", "||", "s(", "te(", "ti(", "by", "k", "bs", '"cc"', '"re"', '"tp"', ", k=4)", "(1|g)"),
    *("C(", "I(", "log(", "sqrt(", "poly(", "bs(", "ns(", "cut(", "c(", "cbind(", ", df=4)", ", [0, 1])", '"u"'),
]
VALID = [
    "y ~ bs ( a , df = 5 ) + ns ( b , df = 3 ) : h",
    'y ~ C ( g , ref = "v" ) * cut ( a , [ 0 , 0.5 ] ) - 1',
    "y ~ poly ( a , 3 ) + log ( k + 1 ) / g + I ( a ^ 2 / k )",
    "y ~ ( . - k ) ^ 2 + ns ( a , knots = c ( 0 , 0.5 ) )",
]
SPECIAL = [
    'y ~ s ( a , k = 5 , by = h ) + s ( b , bs = "cc" , knots = c ( -1 , 1 ) )',
    'y ~ te ( a , b , k = c ( 3 , 4 ) ) + s ( g , bs = "re" )',
    "y ~ s ( a , b , k = 8 ) + ti ( a , k ) | g",
    "y ~ a + ( 1 + a | g / h ) + ( 0 + b || k )",
    "y ~ a + b | g ^ h + k",
]


@pytest.mark.parametrize(("valid", "runs"), [(VALID, 2000), (SPECIAL, 2000)], ids=["ordinary", "special"])
def test_any_text_gives_a_model_or_a_clear_refusal(valid, runs):
    chance, fitted = random.Random(0), 0
    for _ in range(runs):
        tokens = chance.choice(valid).split()
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(tokens))
            tokens[at : at + chance.choice([0, 1, 1, 2, 99])] = chance.choices(PIECES, k=chance.choice([0, 1, 1, 2]))
            tokens = tokens or ["y"]
        try:
            model = model_of(" ".join(tokens))
        except EngineError:
            continue
        assert np.isfinite(Model.from_json(model.to_json()).predict(DATA).mean).all(), tokens
        fitted += 1
    assert fitted > 50
