"""The pages in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.service import samples
from tests.service.report_cases import CASES
from tests.service.running import until

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
PHONE = 390
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# What reaches outside its figure or the window, and the charts that take up no room.
MISPLACED = """
const outside = (inner, outer) => inner.left < outer.left - 4 || inner.right > outer.right + 4
    || inner.top < outer.top - 4 || inner.bottom > outer.bottom + 4;
const box = element => element.getBoundingClientRect();
return [
    ...[...document.querySelectorAll("svg text")].filter(text => outside(box(text), box(text.closest("svg")))),
    ...[...document.querySelectorAll("svg")].filter(chart => box(chart).height < 40),
    ...document.documentElement.scrollWidth > innerWidth ? [document.querySelector("h1")] : [],
].map(element => element.textContent.slice(0, 60));
"""


def resize(browser, width):
    """A window itself cannot be as narrow as a phone."""
    metrics = {"width": width, "height": 500, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("Install chromium and chromedriver to test the pages in a browser.")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in ["--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server", *QUIET, *as_root]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.mark.parametrize(
    "name", ["hostile", "thousands of levels", "interactions", "perceptron", "odd scales", "smooths", "groups"]
)
def test_a_saved_report_is_laid_out_soundly_on_a_desk_and_a_phone(browser, client, train, tmp_path, name):
    saved = tmp_path / "report.html"
    saved.write_bytes(client.get(f"/models/{train(**CASES[name][0])['id']}/report").content)
    browser.get(saved.as_uri())
    assert browser.title.endswith("model report")
    assert len(browser.find_elements(By.CSS_SELECTOR, "figure svg")) >= 6
    for width in (1200, PHONE):
        resize(browser, width)
        assert browser.execute_script(MISPLACED) == []
    assert browser.get_log("browser") == []  # A script or a request would break the page's policy, and show here.


def test_a_key_given_once_opens_a_report_and_a_list_that_refreshes_in_place(browser, start_server):
    server = start_server(api_key="secret")
    server.train(**CASES["poisson"][0], name="claims")
    browser.get(f"http://anyone:secret@127.0.0.1:{server.port}/")
    browser.get(server.url)
    assert browser.find_element(By.CSS_SELECTOR, ".status").text == "served"
    browser.find_element(By.LINK_TEXT, "claims@1").click()
    assert browser.find_element(By.TAG_NAME, "h1").text == "claims version 1"

    resize(browser, PHONE)
    for _ in range(4):
        server.client.post("/train?wait=180", json=samples.request(solver={"method": "sgd", "learning_rate": 1e6}))
    running = samples.started(server.client, samples.endless())
    browser.get(server.url)
    browser.find_element(By.NAME, "q").send_keys("half typed")
    browser.execute_script("scrollTo(0, 300)")
    assert browser.execute_script(MISPLACED) == []
    server.client.post(f"/models/{running}/cancel")
    until(lambda: browser.find_elements(By.CSS_SELECTOR, ".status.cancelled"))
    assert browser.execute_script("return [scrollY, document.forms[0].q.value]") == [300, "half typed"]
