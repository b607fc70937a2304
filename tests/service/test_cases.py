"""The reference answers of R, statsmodels and glum, and the hard inputs, through HTTP."""

import json
from pathlib import Path

import numpy as np
import pytest

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/*.json"))


def agree(got, want, rtol):
    """None becomes NaN, which matches only itself."""
    np.testing.assert_allclose(np.array(got, float), np.array(want, float), rtol=rtol, atol=1e-7, strict=True)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(client, train, path):
    case = json.loads(path.read_text())
    request, expect, rtol = case["request"], case["expect"], case.get("rtol", 1e-5)
    if "refused" in expect:
        reply = client.post("/train", params={"wait": 180}, json=request)
        assert reply.status_code == 422
        assert all(word in reply.text for word in expect["refused"]), reply.text
        return
    model = train(**request)
    summary = model["summary"]

    for name, want in expect.get("summary", {}).items():
        group, _, key = name.rpartition(".")
        agree((summary[group] if group else summary)[key], want, rtol)

    table = {f"{c['class']}/{c['name']}".removeprefix("None/"): c for c in summary["coefficients"]}
    for name, want in expect.get("coefficients", {}).items():
        agree([table[name]["estimate"], table[name]["std_error"]][: len(want)], want, 10 * rtol)

    for code, word in expect.get("findings", {}).items():
        found = [json.dumps(finding) for finding in summary["findings"] if finding["code"] == code]
        assert not found if word is False else any(word in finding for finding in found), found

    if "mean" in expect:
        first = {name: column[: len(expect["mean"])] for name, column in request["data"].items()}
        agree(client.post(f"/models/{model['id']}/predict", json={"data": first}).json()["mean"], expect["mean"], rtol)
