"""The report, as the server sends it."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import samples
from tests.service.pages import BROWSER, Page
from tests.service.report_cases import CASES, DATA, MARKUP


def report(client, document):
    page = Page(client.get(f"/models/{document['id']}/report"))
    assert "could not be drawn" not in page.text
    return page


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_model_gets_its_charts_in_one_self_contained_page(client, train, name):
    request, titles = CASES[name]
    document = train(**request)
    page = report(client, document)
    assert page.headings[0] == "Findings"
    assert [title for title in titles if not page.has(title)] == []
    assert all(finding["message"].replace("`", "") in page.prose for finding in document["summary"]["findings"])
    assert "`" not in page.prose
    assert f"all {document['summary']['rows']:,} training rows" in page.text
    assert not page.tags.keys() & {"script", "img", "image", "iframe", "object"}
    assert all(value.startswith(("#", "data:")) for value in page.values("href", "src", "xlink:href"))
    assert not re.search(r"https?:|url\([^#]|\b(nan|inf|Infinity|NaN|None)\b", page.source.replace("-Inf", ""))
    assert len(page.source) < 1_000_000


def test_the_tables_of_terms_groups_and_constraints_are_the_models_own(client, train):
    constraints = {"z": {"max": 0.5}, "years": {"min": -9}}
    request = {"formula": "by_branch ~ s(x) + z + years + (1 | many)", "constraints": constraints}
    document = train(family="gaussian", data=DATA, **request)
    summary, text = document["summary"], report(client, document).text
    smooth = next(term for term in summary["terms"] if term["name"] == "s(x)")
    assert f"s(x) {smooth['df']:.4g} {round(smooth['edf'], 2):g}" in text
    assert f"many (intercept) 12 {summary['random_effects'][0]['std_dev']:#.4g}" in text
    assert "z max: 0.5 yes years min: −9 no" in text


def test_a_ridge_has_intervals_but_no_tests(client, train):
    document = train(family="gaussian", formula="real ~ z + x", data=DATA, penalty={"alpha": 0.1})
    row, text = document["summary"]["coefficients"][1], report(client, document).text
    assert f"z {row['estimate']:#.4g} {row['std_error']:#.4g} {row['lower']:#.4g} to {row['upper']:#.4g}" in text
    assert "Significant" not in text


def test_the_table_and_the_scores_are_the_models_own(client, train):
    document = train(family="bernoulli", formula="event ~ x + group", data=DATA, weights="years")
    scores = client.post(f"/models/{document['id']}/evaluate", json={"data": DATA}).json()
    text = report(client, document).text.replace("−", "-")
    for row in document["summary"]["coefficients"]:
        assert f"{row['name']} {row['estimate']:#.4g} {row['std_error']:#.4g}" in text
    assert f"AUC {scores['auc']:.3f}" in text
    assert f"Training accuracy {scores['accuracy']:.1%}" in text
    cells = re.search(r"no ([\d.]+) \d+% ([\d.]+) \d+% yes ([\d.]+) \d+% ([\d.]+)", text).groups()
    assert list(map(float, cells)) == pytest.approx([n for row in scores["confusion_matrix"] for n in row], rel=1e-3)


def test_the_perceptrons_picture_has_its_normal_vector_and_margin(client, train):
    document = train(**CASES["perceptron"][0])
    _, across, up = samples.estimates(document)
    text = report(client, document).text
    assert f"Normal vector w = ({across:.4g}, {up:.4g})" in text
    assert f"Margin (dashed): {document['summary']['parameters']['margin']:.4g}" in text


def test_bands_are_in_order_with_their_base_and_the_groups_shares_are_true(client, train):
    data = pd.read_csv(Path(__file__).parents[2] / "examples" / "insurance.csv").to_dict("list")
    document = train(family="poisson", formula="claims ~ C(district) + engine + age", exposure="holders", data=data)
    text = report(client, document).text
    assert "<25 25-29 30-35 >35 age" in text
    assert re.search(r"age\[<25\] 0.1910 \S+ .{,60} age\[25-29\] base – – – 1.000 – age\[30-35\] −0.1539", text)
    assert "from 5.5% to 39.7% of the exposure" in text


def test_a_separated_estimate_has_no_number_and_the_others_keep_theirs(client, train):
    document = train(**CASES["separated level"][0])
    text = report(client, document).text
    assert "group[west] infinite – – – – –" in text
    assert f"group[south] {document['summary']['coefficients'][1]['estimate']:#.4g}".replace("-", "−") in text


def test_columns_that_move_together_are_not_said_to_have_no_effect(client, train):
    page = report(client, train(**CASES["aliased"][0]))
    assert "refuses such rows: x, twice, constant." in page.text
    assert "0 everywhere" not in page.text
    assert page.has("Actual and expected by twice")


@pytest.mark.parametrize(("values", "is_drawn"), [((0, 1), True), ((31, 47), False)])
def test_a_truth_table_is_drawn_but_four_other_rows_are_not(client, train, values, is_drawn):
    low, high = values
    data = {"a": [low, low, high, high], "b": [low, high, low, high], "y": [0, 1, 1, 0]}
    page = report(client, train(family="bernoulli", formula="y ~ a + b", data=data))
    picture = page.source.partition('id="picture"')[2].partition("</section>")[0]
    assert "The probability is 0.5 everywhere" in picture
    assert ('class="dot"' in picture) == ("four rows of the truth table" in picture) == is_drawn
    assert ("stroke: #ffffff" in picture) == is_drawn
    assert ("holds no training rows" in page.text) != is_drawn


def test_held_out_rows_are_scored_apart_and_labelled_by_the_models_threshold(client, train):
    document = train(family="bernoulli", formula="event ~ x", data=DATA, holdout={"where": "z > 1"}, threshold=0.8)
    fitted = client.post(f"/models/{document['id']}/evaluate", json={"data": DATA, "where": "z <= 1"}).json()
    text = report(client, document).text
    assert f"Training accuracy {fitted['accuracy']:.1%}" in text
    assert f"AUC {document['summary']['holdout']['auc']:.5g}" in text


def test_a_product_is_headed_by_its_parts_and_has_their_joint_effects(client, train):
    train(family="poisson", formula="count ~ x + group", exposure="years", data=DATA, name="report-often")
    train(family="gamma", formula="amount ~ group", data=DATA, name="report-large")
    product = client.post("/models/combine", json={"product": ["report-often", "report-large"], "loading": 1.06})
    page = report(client, product.json())
    assert "The product report-often@1 × report-large@1 × 1.06" in page.text
    assert "report-large@1: group[north] base" in page.text
    assert page.headings.count("group") == 1


def test_names_stay_text(client, train):
    page = report(client, train(**CASES["hostile"][0]))
    assert MARKUP not in page.source
    assert all(text in page.text for text in (MARKUP, "{{7*7}}", "東京都千代田区", "_a··b"))
    assert "w" * 300 not in page.text


@pytest.mark.parametrize("name", ["gamma", "softmax", "perceptron", "poisson", "offset", "dirichlet", "lasso"])
def test_an_imported_model_has_a_report_without_its_rows(client, train, name):
    exported = client.get(f"/models/{train(**CASES[name][0])['id']}/export").content
    page = report(client, client.post("/models/import", content=exported).json())
    assert "imported" in page.text
    assert page.has("Forest plot")
    assert not page.has("Actual")


def test_a_chart_that_cannot_be_drawn_is_named_and_the_rest_is_there(client, train):
    exported = client.get(f"/models/{train(**samples.request())['id']}/export").json()
    exported["summary"]["losses"] = [1.7e308, -1.7e308]
    page = Page(client.get(f"/models/{client.post('/models/import', json=exported).json()['id']}/report"))
    assert "could not be drawn: the course of the fit" in page.text
    assert page.has("Forest plot")


def test_an_updates_report_says_which_rows_it_saw(client, train):
    parent = train(**samples.request())
    reply = client.post(f"/models/{parent['id']}/update?wait=180", json={"data": samples.rows(1, 150)})
    text = report(client, reply.json()).text
    assert "Rows 350" in text
    assert "all 150 rows that this update added" in text


def test_a_report_on_many_row_groups_says_that_it_rests_on_a_sample(start_server, tmp_path):
    pq.write_table(pa.table(samples.rows(count=3000)), tmp_path / "rows.parquet", row_group_size=10)
    server = start_server(files_root=tmp_path)
    page = report(server.client, server.train(**samples.request(files="rows.parquet")))
    assert "Rows 3,000" in page.text
    assert "an evenly spread sample of 2,560 training rows" in page.text
    assert page.has("Actual and expected by group")


def test_the_pages_need_a_full_key(start_server):
    server = start_server(api_key="full", predict_key="lesser")
    assert "no models" in Page(server.client.get("/", headers=BROWSER)).text
    server.train(**samples.request(name="claims"))
    del server.client.headers["Authorization"]
    for path in ("/", "/models/claims/report"):
        reply = server.client.get(path, headers=BROWSER)
        assert (reply.status_code, reply.headers["www-authenticate"].split()[0]) == (401, "Basic")
        assert server.client.get(path, headers=BROWSER, auth=("", "lesser")).status_code == 403
        assert "claims" in Page(server.client.get(path, headers=BROWSER, auth=("anyone", "full"))).text
