"""Files as people have them, through the running service."""

import gzip

import pandas as pd
import polars as pl
import pytest

from tests.service.file_requests import (
    GAUSSIAN,
    estimates,
    from_json,
    model_from_json,
    places,
    predict,
    refused_training,
    table_of,
    upload,
)
from tests.service.sample_files import COLUMNS, FORMS, ROWS, json_lines, text, workbook

clean = pytest.fixture(model_from_json, scope="module", name="clean")


@pytest.fixture
def fit(client, train):
    return lambda content, options=None, **request: train(
        **GAUSSIAN | request, dataset=upload(client, content, **options or {})["id"]
    )


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_model_and_predictions_of_json(client, fit, clean, form):
    assert estimates(fit(FORMS[form])) == pytest.approx(estimates(clean), rel=1e-10)
    reply = predict(client, clean, FORMS[form])
    assert reply.status_code == 200, reply.text
    assert reply.json()["mean"] == pytest.approx(from_json(client, clean, COLUMNS)["mean"], rel=1e-12)


def test_the_upload_says_how_it_was_read(client):
    found = upload(client, gzip.compress(FORMS["title with semicolons"].decode().encode("cp1252")))
    expected = {
        "rows": 24,
        "columns": ["y", "amount", "city", "member"],
        "types": {"y": "number", "amount": "number", "city": "label", "member": "boolean"},
        "format": "csv",
        "compression": "gzip",
        "encoding": "cp1252",
        "separator": ";",
        "decimal": ",",
        "header_row": 3,
        "warnings": [],
    }
    assert {name: found[name] for name in expected} == expected


def test_options_override_what_is_recognised(fit):
    content = "a:b\ny:zone:town\n1:1:Łódź\n2:2:Plzeň\n4:1:Plzeň\n3:2:Łódź\n-999:1:Łódź\nSource: a survey\n"
    options = {"encoding": "cp1250", "separator": ":", "header_row": 1, "footer_rows": 1}
    model = fit(content.encode("cp1250"), options | {"types": "zone:label", "missing_values": "-999"}, missing="drop")
    assert estimates(model) == pytest.approx({"(intercept)": 3, "zone[2]": 0, "town[Łódź]": -1}, abs=1e-9)


@pytest.mark.parametrize(
    ("content", "rows"),
    [("Claims, 2024\nBy,me\n\ny,g\n1,a\n2,b\n", 2), ("y,g\n1,a\n\nNA,b\n2,b\n", 3), ("y,g\n\n1,a\n2,b\n", 2)],
)
def test_the_header_of_a_narrow_table_is_found(client, content, rows):
    found = upload(client, content)
    assert (found["columns"], found["rows"]) == (["y", "g"], rows)


@pytest.mark.parametrize("shift", range(3))
def test_utf8_is_recognised_wherever_its_sample_ends(client, shift):
    assert upload(client, "g" * (shift + 1) + "\n" + ("漢字" * 500 + "\n") * 40)["encoding"] == "utf-8"


def test_a_late_accent_still_settles_the_encoding(client):
    content = ("y,city\n" + "1,Bern\n" * 30_000 + "2,Genève\n").encode("cp1252")
    assert upload(client, content)["encoding"] == "cp1252"


@pytest.mark.parametrize("city", ["½", "✅", "ñ", "ÅÄÖ", "Нуба"])
def test_short_utf8_is_never_taken_for_another_encoding(client, city):
    assert upload(client, f"y,{city}\n1,2\n".encode())["columns"] == ["y", city]


@pytest.mark.parametrize("declared", [[], ["code"]])
def test_a_leading_zero_makes_another_label_but_a_trailing_one_does_not(client, fit, declared):
    content = "y,code\n" + "1,7\n9,07\n3,7.0\n" * 3
    model = fit(content, categorical=declared)
    assert from_json(client, model, {"code": ["7", "07", "7.0"]})["mean"] == pytest.approx([2, 9, 2])
    assert predict(client, model, "code\n7.0\n07\n").json()["mean"] == pytest.approx([2, 9])
    assert len(estimates(fit(content, {"types": "code:label"}, categorical=declared))) == 3


def test_na_is_a_level_of_text_even_where_it_stands_among_numbers(client, fit):
    model = fit("y,zone\n" + "1,7\n2,NA\n4,EU\n5,US\n9,\n" * 2, missing="impute")
    assert predict(client, model, "zone,other\n7,a\nNA,a\n,a\n").json()["mean"] == pytest.approx([1, 2, 9])


def test_na_and_empty_cells_are_missing_numbers(client, fit):
    content = "y,x\n1,1\n2,NA\n3,\n5,3\n4,2\n"
    assert places(refused_training(client, content)) == [("x", 1), ("x", 2)]
    assert fit(content, missing="drop")["summary"]["rows"] == 3
    assert fit(content + "7,3\n", missing="drop", categorical=["x"])["summary"]["rows"] == 4


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0", "1"], [0, 1]),
        (["2.0", "10.0"], [2, 10]),
        (["FALSE", "true"], [False, True]),
        (["no", "yes"], ["no", "yes"]),
    ],
)
def test_classes_are_those_of_json(client, fit, train, cells, values):
    pattern = [0, 0, 1, 0, 1, 1]
    content = text([["x", "y"], *([x, cells[at]] for x, at in enumerate(pattern))])
    data = {"x": list(range(6)), "y": [values[at] for at in pattern]}
    models = [fit(content, family="bernoulli"), train(family="bernoulli", target="y", data=data)]
    first, second = (from_json(client, model, data) for model in models)
    assert repr([first["classes"], first["label"]]) == repr([second["classes"], second["label"]])
    scores = [client.post(f"/models/{model['id']}/evaluate", content=content).json() for model in models]
    assert scores[0]["accuracy"] == scores[1]["accuracy"] == pytest.approx(4 / 6)


def test_text_that_looks_boolean_stays_text_for_a_model_that_knows_it_as_text(client, train):
    model = train(**GAUSSIAN, data={"y": [1, 3, 1, 3], "flag": ["True", "False"] * 2})
    assert predict(client, model, "flag\nFalse\nTrue\n").json()["mean"] == pytest.approx([3, 1])


def test_a_stray_cell_is_refused_only_where_it_is_used_as_a_number(client, fit):
    content = table_of("weight", [10, 11, "12 kg", 10, 11, 10])
    problem = refused_training(client, content)
    assert places(problem) == [("weight", 2)]
    assert "'12 kg'" in problem["detail"]
    assert list(estimates(fit(content, features=[]))) == ["(intercept)"]
    assert "weight[12 kg]" in estimates(fit(content, categorical=["weight"]))


def test_many_numbers_with_units_are_not_made_a_factor(client, fit):
    assert places(refused_training(client, table_of("x", [f"{row % 20} kg" for row in range(60)])))[0] == ("x", 0)
    assert "x[60 months]" in estimates(fit(table_of("x", ["36 months", "60 months"] * 5)))


def test_a_lone_stray_cell_is_refused_at_prediction(client, clean):
    reply = predict(client, clean, "amount,city,member\n12 kg,NA,true\n")
    assert (reply.status_code, places(reply.json())) == (422, [("amount", 0)])


def test_a_spreadsheet_error_is_not_an_empty_cell(client):
    content = workbook(data=[["y", "x"], [1, 2], [2, "#DIV/0!"], [4, 3], [3, 5]])
    assert places(refused_training(client, content, missing="drop")) == [("x", 1)]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", "\t"), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_number_names_its_cell_and_option(client, fit, cell, separator):
    content = table_of("x", [1, 5, cell, 7], separator)
    problem = refused_training(client, content)
    assert places(problem) == [("x", 2)]
    assert cell in problem["detail"]
    assert "decimal" in problem["detail"]
    for mark in ".,":
        meant = table_of("x", [1, 5, 1.234 if mark in cell else 1234, 7])
        assert estimates(fit(content, {"decimal": mark})) == pytest.approx(estimates(fit(meant)))


@pytest.mark.parametrize(
    ("cells", "meant"),
    [(["0,5", "1,234"], [0.5, 1.234]), (["2,000.5", "1,234"], [2000.5, 1234]), (["-0,125", "3"], [-0.125, 3])],
)
def test_other_cells_can_settle_an_ambiguous_one(fit, cells, meant):
    assert estimates(fit(table_of("x", [*cells, 9], ";"))) == pytest.approx(estimates(fit(table_of("x", [*meant, 9]))))


def test_one_column_with_decimal_commas_is_not_split(client, train):
    model = train(**GAUSSIAN, data={"y": [1, 2, 3], "x": [1, 2, 3]})
    assert predict(client, model, "x\n1,5\n2,25\n").json()["mean"] == pytest.approx([1.5, 2.25])


def test_an_id_column_is_refused_by_name(client):
    assert "'policy'" in refused_training(client, table_of("policy", [f"P-{row}" for row in range(200)]))["detail"]


def test_levels_that_differ_in_case_or_spaces_get_a_finding(fit):
    findings = fit(table_of("zone", ["north", "North", "north ", "south"] * 12))["summary"]["findings"]
    assert any("'north '" in finding["message"] and "'North'" in finding["message"] for finding in findings)


def test_a_missing_column_is_named_with_its_nearest(client, clean):
    reply = predict(client, clean, "Amount,city,member\n1,NA,true\n")
    assert reply.status_code == 422
    assert "'amount'" in reply.json()["detail"]
    assert "Did you mean 'Amount'" in reply.json()["detail"]


def test_frames_are_read_as_their_libraries_save_them(client, fit, clean):
    shuffled = pd.DataFrame(COLUMNS).astype({"city": "category"}).sample(frac=1, random_state=0)
    for content in (shuffled.to_parquet(), pl.DataFrame(COLUMNS).write_ipc(None, compression="zstd").getvalue()):
        assert estimates(fit(content)) == pytest.approx(estimates(clean))


def test_json_lines_may_change_shape_late(client, fit):
    rows = [{"y": row % 3, "x": row % 5, "notes": {"a": [1]}} for row in range(40)]
    content = json_lines([*rows, {"y": 0.5, "x": 1, "late": "a"}])
    assert upload(client, content)["columns"] == ["y", "x", "late"]
    assert fit(content, features=["x"])["summary"]["rows"] == 41


def test_a_sheet_is_chosen_by_name(client):
    content = workbook(first=ROWS[:4], second=ROWS)
    assert "`sheet`" in client.post("/datasets", content=content).json()["detail"]
    assert upload(client, content, sheet="second")["rows"] == 24


def test_totals_can_be_left_out_or_kept(client):
    content = "g,y\na,1\nb,2\nTotal,3\n"
    assert [upload(client, content, footer_rows=count)["rows"] for count in (1, 0)] == [2, 3]
    assert upload(client, content + "Total,4\n")["rows"] == 4
