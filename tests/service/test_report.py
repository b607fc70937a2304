"""The report and the list of models, as the server sends them."""

import html
import re
from collections import Counter
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import samples
from tests.service.report_cases import CASES, DATA, MARKUP
from tests.service.samples import refused

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


class Page(HTMLParser):
    def __init__(self, reply):
        super().__init__()
        assert reply.status_code == 200, reply.text
        assert reply.headers["content-type"] == "text/html; charset=utf-8"
        self.source, self.tags, self.attributes, self.parts = reply.text, Counter(), [], []
        self.feed(reply.text)
        self.text = " ".join(" ".join(self.parts).split())
        self.prose = "".join(self.parts)
        self.headings = [html.unescape(text) for text in re.findall(r"<h[23]>([^<]*)", reply.text)]

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, data):
        self.parts.append(data)

    def values(self, *names):
        return [value for name, value in self.attributes if name in names]

    def has(self, heading):
        return any(heading in found for found in self.headings)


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


def test_the_list_shows_each_status_and_links_to_the_reports(start_server):
    server = start_server()
    client = server.client
    assert "no models" in Page(client.get("/", headers=BROWSER)).text
    ready = server.train(**samples.request(name="claims"))
    client.put("/models/claims/pin", json={"version": 1})
    diverging = {"method": "sgd", "learning_rate": 1e6}
    failed = client.post("/train?wait=180", json=samples.request(solver=diverging)).json()
    hostile = samples.rows() | {MARKUP: samples.rows()["y"]}
    running = samples.started(client, samples.endless(data=hostile, target=MARKUP))
    page = Page(client.get("/", headers=BROWSER))
    assert re.search("running iteration .* failed .* claims@1 pinned ready", page.text)
    assert failed["detail"][:40] in page.text
    assert MARKUP in page.text
    assert not page.tags["script"]
    assert [link for link in page.values("href") if "report" in link] == [f"models/{ready['id']}/report"]
    assert "claims" not in Page(client.get("/?after=1", headers=BROWSER)).text.replace("--target claims", "")
    assert client.get("/").json() == {"status": "alive"}
    refused(client.get(f"/models/{running}/report"), 409, "running")
    refused(client.get("/models/absent/report"), 404, "absent")
    assert "version 1" in Page(client.get("/models/claims/report")).text


def test_the_pages_need_a_full_key(start_server):
    server = start_server(api_key="full", predict_key="lesser")
    server.train(**samples.request(name="claims"))
    del server.client.headers["Authorization"]
    for path in ("/", "/models/claims/report"):
        reply = server.client.get(path, headers=BROWSER)
        assert (reply.status_code, reply.headers["www-authenticate"].split()[0]) == (401, "Basic")
        assert server.client.get(path, headers=BROWSER, auth=("", "lesser")).status_code == 403
        assert "claims" in Page(server.client.get(path, headers=BROWSER, auth=("anyone", "full"))).text
