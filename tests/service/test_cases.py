"""The reference answers of R, statsmodels and glum, the hard inputs and the awkward files, through HTTP."""

import json
from pathlib import Path

import numpy as np
import pytest

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/*.json"))


def agree(got, want, rtol, atol=1e-7):
    """None becomes NaN, which matches only itself."""
    np.testing.assert_allclose(np.array(got, float), np.array(want, float), rtol=rtol, atol=atol, strict=True)


def find(document, path):
    for key in path.split("."):
        if isinstance(document, list):
            document = {entry.get("name", str(at)): entry for at, entry in enumerate(document)}
        document = document[key]
    return document


def trained(client, path, case):
    """The reply to the upload if that is refused, else to the training; and the rows, as /evaluate takes them."""
    request = case["request"]
    if "file" in case:
        reply = client.post("/datasets", params=case.get("options"), content=(path.parent / case["file"]).read_bytes())
        if not reply.is_success:
            return reply, None
        request = request | {"dataset": reply.json()["id"]}
    rows = {key: request[key] for key in ("data", "dataset") if key in request}
    return client.post("/train", params={"wait": 180}, json=request), rows


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(client, path):
    case = json.loads(path.read_text())
    request, expect, rtol = case["request"], case["expect"], case.get("rtol", 1e-5)
    reply, rows = trained(client, path, case)
    if words := expect.get("refused") or expect.get("or_refused"):
        assert reply.status_code == 422
        assert all(word in reply.text for word in words), reply.text
        return
    assert reply.status_code == 201, reply.text
    model, summary = f"/models/{reply.json()['id']}", reply.json()["summary"]

    for name, want in expect.get("summary", {}).items():
        agree(find(summary, name), want, rtol)
    for name, want in expect.get("scores", {}).items():
        agree(find(client.post(f"{model}/evaluate", json=rows).json(), name), want, rtol)
    if want := expect.get("std_devs"):
        agree(sorted(effect["std_dev"] for effect in summary["random_effects"]), want, rtol, case.get("atol", 1e-7))

    table = {f"{c['class']}/{c['name']}".removeprefix("None/"): c for c in summary["coefficients"]}
    for name, want in expect.get("coefficients", {}).items():
        agree([table[name]["estimate"], table[name]["std_error"]][: len(want)], want, min(10 * rtol, 0.05))

    for code, word in expect.get("findings", {}).items():
        found = [json.dumps(finding) for finding in summary["findings"] if finding["code"] == code]
        assert not found if word is False else any(word in finding for finding in found), found

    if "mean" in expect:
        asked = case.get("predict") or {name: cells[: len(expect["mean"])] for name, cells in request["data"].items()}
        body = {"content": (path.parent / asked).read_bytes()} if isinstance(asked, str) else {"json": {"data": asked}}
        reply = client.post(f"{model}/predict", **body)
        assert reply.status_code == 200, reply.text
        if "within" in expect:
            assert (np.abs(np.subtract(reply.json()["mean"], expect["mean"])) <= expect["within"]).all()
        else:
            agree(reply.json()["mean"], expect["mean"], rtol)
