"""The list of models, and the pages of those that have no report."""

import re
from urllib.parse import urljoin

import pytest

from tests.service import samples
from tests.service.pages import BROWSER, Page
from tests.service.report_cases import MARKUP
from tests.service.running import Server
from tests.service.samples import refused

DIVERGING = {"method": "sgd", "learning_rate": 1e6}
STOPPED_SHORT = {"method": "sgd", "learning_rate": 1e-4, "epochs": 1}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def own(request, tmp_path_factory):
    """claims has 7 versions and is pinned at the first; other's second did not converge; broken failed."""
    settings = {"database_url": request.getfixturevalue("postgres").new_database()} if request.param != "sqlite" else {}
    server = Server(tmp_path_factory.mktemp("list"), **settings)
    try:
        client = server.start().client
        first = server.train(**samples.request(name="claims", tags={"team": "motor 100%"}))
        exported = client.get(f"/models/{first['id']}/export").content
        for name in [*(f"old{at}" for at in range(30)), *["claims"] * 6]:
            client.post("/models/import", params={"name": name}, content=exported).raise_for_status()
        client.put("/models/claims/pin", json={"version": 1})
        data = {"y": [1, 3, 2, 5], "Größe": [1, 2, 3, 4], "nul\0": [1, 0, 0, 1]}
        server.train(family="gaussian", formula="y ~ Größe", data=data, name="other")
        server.train(family="gaussian", target="y", data=data, name="other", solver=STOPPED_SHORT)
        client.post("/train?wait=180", json=samples.request(name="broken", solver=DIVERGING))
        samples.started(client, samples.endless(data=samples.rows() | {MARKUP: samples.rows()["y"]}, target=MARKUP))
        yield client
    finally:
        server.close()


def listed(client, **filters):
    page = Page(client.get("/", params=filters, headers=BROWSER))
    return re.findall(r'class="version"[^>]*>([^<]*@\d+)', page.source)


def test_each_name_shows_its_newest_versions_and_how_they_stand(own):
    page = Page(own.get("/", headers=BROWSER))
    assert listed(own)[:9] == ["broken@1", "other@2", "other@1", *(f"claims@{at}" for at in (7, 6, 5, 4, 3, 1))]
    assert re.search("Without a name .* running iteration .* broken no version is served broken@1 failed", page.text)
    for text in ("other@2 not promoted", "other@1 served gaussian", "claims@1 served pinned", "All 7", MARKUP):
        assert text in page.text
    assert own.get("/models/broken").json()["error"].replace("`", "") in page.prose
    assert page.tags["script"] == 1
    assert own.get("/").json() == {"status": "alive"}


def test_the_next_page_goes_on_where_the_first_ends(own):
    older = Page(own.get("/", headers=BROWSER)).values("href")[-1]
    names = [entry for entry in listed(own) + listed(own, after=older.removeprefix("?after=")) if "old" in entry]
    assert names == [f"old{at}@1" for at in reversed(range(30))]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"name": "claims"}, [f"claims@{at}" for at in range(7, 0, -1)]),
        ({"name": "claims", "status": "served"}, ["claims@1"]),
        ({"status": "failed", "q": "", "tag": ""}, ["broken@1"]),
        ({"family": "gaussian", "status": "ready"}, ["other@2", "other@1"]),
        ({"q": "größe"}, ["other@1"]),
        ({"q": "OLD2 d29"}, ["old29@1"]),
        ({"q": "100%", "name": "claims", "status": "served"}, ["claims@1"]),
        ({"tag": "team=motor 100%", "q": "old17"}, ["old17@1"]),
        ({"tag": "team=home"}, []),
        ({"q": "ol_2"}, []),
        ({"q": "formula"}, []),
        ({"q": '"><(['}, []),
    ],
)
def test_filters_and_search(own, filters, expected):
    assert listed(own, **filters) == expected


def test_a_browser_is_told_in_a_page_why_there_is_no_report(own):
    failed = Page(own.get("/models/broken/report", headers=BROWSER), 409)
    assert own.get("/models/broken").json()["error"].replace("`", "") in failed.prose
    (running,) = own.get("/models?status=running").json()["models"]
    assert "will appear here" in Page(own.get(f"/models/{running['id']}/report", headers=BROWSER), 409).text
    assert "There is no model '<b>'" in Page(own.get("/models/<b>/report", headers=BROWSER), 404).text
    refused(own.get(f"/models/{running['id']}/report"), 409, "running")
    refused(own.get("/models/absent/report"), 404, "absent")


def test_a_reports_links_lead_somewhere_and_a_saved_one_has_none(own):
    assert "not promoted This version did not converge" in Page(own.get("/models/other@2/report", headers=BROWSER)).text
    reply = own.get("/models/claims@2/report", headers=BROWSER)
    page = Page(reply)
    links = [link for link in page.values("href") if not link.startswith(("#", "data:"))]
    assert len(links) >= 5
    for link in links:
        assert own.get(urljoin(str(reply.url), link), headers=BROWSER).status_code == 200, link
    assert "All models" not in own.get("/models/other@2/report").text
