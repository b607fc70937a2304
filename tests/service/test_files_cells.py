"""Times, units and categoricals in files; where a table begins and ends; and that each remedy works."""

import datetime
import io

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from glm_engine import InputError, Needs
from service import formats
from service.cli import main
from tests.service.file_requests import GAUSSIAN, estimates, from_json, predict, refused_training, table_of, upload
from tests.service.sample_files import arrow, json_lines, parquet, text, workbook

DAYS = [datetime.datetime(2024, 1, 13) + datetime.timedelta(30 * at) for at in range(6)]
Y = [3, 33, 63, 93, 123, 153]


def spelt(pattern):
    return text([["y", "day"], *([y, day.strftime(pattern)] for y, day in zip(Y, DAYS, strict=True))])


TIMES = {
    **{
        pattern: spelt(pattern)
        for pattern in ("%F", "%FT%TZ", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d-%b-%y")
    },
    "parquet": parquet(pa.table({"y": Y, "day": DAYS})),
    "arrow": arrow(pa.table({"y": Y, "day": [day.date() for day in DAYS]})),
    "xlsx": workbook(data=[["y", "day"], *zip(Y, DAYS, strict=True)]),
    "jsonl": json_lines({"y": y, "day": day.isoformat()} for y, day in zip(Y, DAYS, strict=True)),
}


@pytest.fixture
def fit(client, train):
    def fit(content, options=None, **request):
        spec = {"family": "gaussian"} if "formula" in request else GAUSSIAN
        return train(**spec | request, dataset=upload(client, content, **options or {})["id"])

    return fit


@pytest.fixture(scope="module")
def by_day(train):
    data = {"y": Y, "day": [str(day) for day in DAYS]}
    return [train(family="gaussian", formula=formula, data=data) for formula in ("y ~ day", "y ~ C(day)")]


def read(content, *columns, **options):
    """Each column's values, as a prediction would get them without a model."""
    content = content.encode() if isinstance(content, str) else content
    table = formats.read(content, formats.ReadOptions(**options), formats.FileLimits(), Needs(list(columns), []))
    return [[table.value(name, row) for row in range(table.rows)] for name in columns]


@pytest.mark.parametrize("form", TIMES)
def test_a_time_is_the_same_in_every_file(client, fit, by_day, form):
    assert upload(client, TIMES[form])["types"] == {"y": "number", "day": "time"}
    assert estimates(fit(TIMES[form])) == pytest.approx(estimates(by_day[0]))
    for model in by_day:
        assert predict(client, model, TIMES[form]).json()["mean"] == pytest.approx(Y)


def test_a_time_serves_in_updates_the_schema_the_protocol_and_the_report(client, by_day):
    path = f"/models/{by_day[0]['id']}"
    updated = client.post(f"{path}/update?wait=60", content=TIMES["%d/%m/%Y"]).json()
    assert (updated["summary"]["rows"], estimates(updated)["day"]) == (12, pytest.approx(1))
    day = client.get(f"{path}/schema").json()["properties"]["day"]
    assert (day["type"], "2024-01-13 to 2024-06-11" in day["description"]) == ("string", True)
    assert client.get(f"/v2{path}").json()["inputs"] == [{"name": "day", "datatype": "BYTES", "shape": [-1]}]
    tensor = {"name": "day", "datatype": "BYTES", "shape": [1], "data": ["2024-01-14"]}
    assert client.post(f"/v2{path}/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == pytest.approx([4])
    assert ">2024-03-01<" in client.get(f"{path}/report").text


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("Jan 5, 2024", "2024-01-05"),
        ("5 September 2024 1:02:03 PM", "2024-09-05 13:02:03"),
        ("2024/1/5 12:30 am", "2024-01-05 00:30:00"),
        ("13/01/69 08:00 +01:00", "1969-01-13 07:00:00"),
        ("2024-01-05 08:00:00.5 UTC", "2024-01-05 08:00:00.500000"),
        ("2024-03", "2024-03-01"),
        *((label, label) for label in ("2010-11", "1.2.10", "12-34-56", "45/67/2024", "May")),
    ],
)
def test_which_cells_are_times(cell, meant):
    assert read(text([["n", "x"], [1, cell]]), "x") == [[meant]]


def test_the_order_of_day_and_month_is_never_guessed(client, fit, by_day):
    content = table_of("day", ["01/02/2024", "01/03/2024", "01/04/2024"])
    assert "`date_order=dmy`" in refused_training(client, content)["detail"]
    assert "`date_order=dmy`" in predict(client, by_day[0], content).json()["detail"]
    assert estimates(fit(content, {"date_order": "mdy"}))["day"] == pytest.approx(1)
    assert predict(client, by_day[0], content, date_order="dmy").json()["mean"] == pytest.approx([22, 51, 82])
    with pytest.raises(InputError, match="date_order"):
        read("a\n13/01/2024\n01/13/2024\n", "a")


def test_a_column_that_is_not_used_settles_nothing():
    content = 'x,note,day,other\n"1,200","2,5",01/02/2024,13/02/2024\n900,"3,5",03/04/2024,14/02/2024\n'
    for name, option in (("x", "decimal"), ("day", "date_order")):
        with pytest.raises(InputError, match=option):
            read(content, name)
    assert read(content, "day", "other")[0] == ["2024-02-01", "2024-04-03"]


def test_nor_does_it_in_an_upload(client):
    content = 'y,x,note\n1,"1,200","2,5"\n2,900,"3,5"\n4,800,"3,5"\n'
    assert "ambiguous" in refused_training(client, content, features=["x"])["detail"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["8.9%", "-1%", "100 %"], [0.089, -0.01, 1]),
        (["8,9 %", "1,5 %"], [0.089, 0.015]),
        (["$1,200", "$950", "-$3"], [1200, 950, -3]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
    ],
)
def test_amounts_with_one_unit_are_numbers(cells, values):
    assert read(table_of("x", cells), "x") == [values]


@pytest.mark.parametrize("cells", [["$1", "$2", "€3"], ["1%", "2%", "3"], ["1", "2", "3%"], ["€1.200", "€5"]])
def test_amounts_that_leave_a_doubt_are_refused(cells):
    with pytest.raises(InputError, match=r"same unit|ambiguous"):
        read(table_of("x", cells), "x")


@pytest.mark.parametrize("cells", [[1, 2, "?", 4, 2], ["2024-01-01", "2024-01-03", "?", "2024-01-09", "2024-01-03"]])
def test_both_remedies_for_a_stray_cell_work(client, fit, cells):
    content = table_of("x", cells)
    detail = refused_training(client, content)["detail"]
    assert "`missing_values`" in detail
    assert fit(content, {"missing_values": "?"}, missing="drop")["summary"]["rows"] == 4
    assert "`types`" in detail
    assert "x[?]" in estimates(fit(content, {"types": "x:label"}))


def test_na_is_missing_only_where_labels_have_quotes(client, fit):
    quoted = '"y","g"\n1,"a"\n2,"NA"\n4,NA\n'
    assert predict(client, fit(quoted, missing="impute"), quoted).json()["mean"] == pytest.approx([1, 2, 4])
    bare = 'y,g\n1,"a, b"\n2,NA\n4,NA\n5,c\n'
    for content in (bare, parquet(pa.table({"y": [1, 2, 4, 5], "g": ["a", "NA", "NA", "c"]}))):
        assert any("`missing_values`" in finding["message"] for finding in fit(content)["summary"]["findings"])
        assert fit(content, {"missing_values": "NA"}, missing="drop")["summary"]["rows"] == 2


@pytest.mark.parametrize("streamed", [False, True])
def test_an_upload_keeps_the_order_of_its_categoricals(start_server, server, streamed):
    server = start_server(stream_cells=1) if streamed else server
    columns = {"g": pd.Categorical(list("bac") * 2, list("cab")), "n": pd.Categorical([1, 3] * 3, [3, 1])}
    frame = pd.DataFrame(columns | {"band": pd.cut([1, 1, 1, 9, 9, 20], [0, 2, 10, 30]), "y": Y, "t": list("zyzyzy")})
    dataset = upload(server.client, arrow(pa.table(frame)), types="y:number")["id"]
    model = server.train(**GAUSSIAN, dataset=dataset)
    assert list(estimates(model))[1:] == ["g[a]", "g[b]", "n[1]", "band[(2, 10]]", "band[(10, 30]]", "t[z]"]


def test_long_ids_and_booleans_with_nulls_reach_the_worker(client, train):
    ids = [2**63 + 1, 2**63 + 2, None]
    model = train(family="gaussian", formula="y ~ C(a)", missing="impute", data={"a": ids, "y": [1, 5, 3]})
    assert from_json(client, model, {"a": ids})["mean"] == pytest.approx([1, 5, 3])
    data = {"a": [True, False, None], "y": [1, 5, 3]}
    model = train(family="gaussian", formula="y ~ a - 1", missing="drop", data=data)
    assert estimates(model) == pytest.approx({"a[0]": 5, "a[1]": 1})


def test_an_empty_row_keeps_its_place_in_a_prediction_and_is_counted_in_training(client, fit):
    model = fit("y,x\n1,1\n,\n3,3\n,\n\n,\n2,2\n" + ",\n" * 50_000, missing="impute")
    assert any(finding["message"].startswith("3 empty rows") for finding in model["summary"]["findings"])
    sheet = workbook(data=[["x", "k"], [1, "a"], [], [3, "b"]])
    for content in (
        "x\n1\n\n3\n\n\n",
        'x\n1\n""\n3\n',
        "x,k\n1,a\n,\n3,b\n,\n",
        '"x","k"\n1,"a"\nNA,NA\n3,"b"\n',
        sheet,
    ):
        assert predict(client, model, content).json()["mean"] == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    "content",
    [
        "25,18.3\n45,27.5\n38,26.3\n",
        "0,1\n1,1\n0,0\n",
        "Ann,3\nBo,4\nCy,5\n",
        "2024-01-01,a\n2024-01-02,b\n2024-01-03,c\n",
        "red,yes\nblue,no\nred,no\n",
        "7,,1\n8,2,1\n9,3,0\n",
    ],
)
def test_a_first_row_of_data_is_refused_until_header_says(client, content):
    assert "`header=false`" in client.post("/datasets", content=content).json()["detail"]
    found = upload(client, content, header="false")
    assert (found["rows"], found["columns"][:2]) == (3, ["x0", "x1"])


@pytest.mark.parametrize("names", ["country,2019,2020", "y,1,2", ",0,1", "a,b,c"])
def test_some_numbers_are_names(client, names):
    assert upload(client, f"{names}\n{'5' if names[0] == 'y' else 'q'},7,8\n")["rows"] == 1


def test_numbers_as_names_need_the_option_only_in_training(client, fit):
    content = "10,20\n1,2\n2,4\n"
    assert predict(client, fit(content, {"header": "true"}, target="20"), content).json()["mean"] == pytest.approx(
        [2, 4]
    )


@pytest.mark.parametrize(
    "content",
    [
        '"x" "g"\n"1" 1.5 "a b"\n"2" 20 "c"\n',
        '"x"\t"g"\n"r1"\t1.5\t"a b"\n"r2"\t20\t"c"\n',
        '"x","g"\n"1",1.5,"a b"\n"2",20,"c"\n',
        'x g\n1.5 "a b"\n20 c\n',
        '   x      g  \r\n 1.5  "a b"\r\n20.0      c \r\n',
        '     x     g\n1  1.5 "a b"\n2 20.0     c\n',
        'x,g\n1.5, "a b"\n20, c\n',
        "x;g\n1,5;a b\n20;c\n",
    ],
)
def test_tables_of_r_and_of_people(content):
    assert read(content, "x", "g") == [[1.5, 20], ["a b", "c"]]


def test_what_only_looks_like_such_a_table_is_not_split_or_shifted():
    assert read("full name\nAnn Lee\nBo Ek\n", "full name") == [["Ann Lee", "Bo Ek"]]
    assert read("x\n36 months\n60 months\n", "x") == [["36 months", "60 months"]]
    assert read("x g z\n1  3\n4 a 6\n", "g", separator="space") == [[None, "a"]]
    with pytest.raises(InputError, match="has 3 cells"):
        read("x,y\n1,2,5\n2,3,5\n", "x")


@pytest.mark.parametrize(
    "rows",
    [
        [*([f"r{at}", at + 1.25] for at in range(6)), ["Итого", 22.5]],
        [*(["a", 100 + at] for at in range(6)), ["", 615.4]],
        [*(["a", value] for value in (1.5, -2.25, 4, -1, 3, 0.5)), ["a", 5.75]],
        [*(["a", at % 3] for at in range(600_000)), ["", 600_000]],
    ],
)
def test_totals_are_known_by_their_sums(client, rows):
    content = text([["g", "y"], *rows])
    assert "`footer_rows=1`" in client.post("/datasets", content=content).json()["detail"]
    assert upload(client, content, footer_rows=1)["rows"] == len(rows) - 1


@pytest.mark.parametrize("cells", [[1, 2, 3], [1, 2, 3, 6], [2**at for at in range(14)], [1, -1, 2, -1, 1, 2], [0] * 9])
def test_a_sum_by_chance_is_no_total(client, cells):
    assert upload(client, text([["x"], *([cell] for cell in cells)]))["rows"] == len(cells)


def test_totals_are_not_scored(client, by_day):
    content = spelt("%F") + f"{sum(Y)},\n"
    assert "sums of 'y'" in client.post(f"/models/{by_day[0]['id']}/evaluate", content=content).json()["detail"]


def test_a_sheet_keeps_the_zeros_that_its_format_shows():
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row, values in enumerate([["n", "zip"], [1, 501], [2, 10001], [3, 2134]], 3):
        for column, value in enumerate(values, 2):
            book.active.cell(row, column, value).number_format = "00000" if column == 3 else "General"
    book.save(out)
    assert read(out.getvalue(), "n", "zip") == [[1, 2, 3], ["00501", "10001", "02134"]]


def test_the_charset_of_a_body_is_its_encoding(client, train):
    model = train(**GAUSSIAN, data={"y": [1, 3], "town": ["Łódź", "Plzeň"]})
    body = {"content": "y,town\n1,Łódź\n".encode("cp1250"), "headers": {"Content-Type": "text/csv; charset=cp1250"}}
    assert client.post("/datasets", **body).json()["encoding"] == "cp1250"
    assert client.post(f"/models/{model['id']}/predict", **body).json()["mean"] == pytest.approx([1])
    assert client.post(f"/models/{model['id']}/evaluate", **body).json()["mae"] == pytest.approx(0, abs=1e-9)


def test_the_command_keeps_an_unnamed_key_and_every_row(server, fit):
    model = fit("y,x\n1,1\n3,3\n", missing="impute")
    environment = {"GLM_URL": server.url, "GLM_API_KEY": None, "NO_PROXY": "*"}
    written = CliRunner().invoke(main, f"predict {model['id']} -", ",x\nk1,1\nk2,\nk3,3\n", environment).stdout
    frame = pd.read_csv(io.StringIO(written), index_col=0)
    assert (list(frame.index), list(frame["mean"])) == (["k1", "k2", "k3"], pytest.approx([1, 2, 3]))


def test_a_near_miss_of_the_weights_is_refused_wherever_the_rows_are(client, train):
    model = train(**GAUSSIAN, weights="w", data={"y": [1, 3, 2], "x": [1, 2, 4], "w": [1, 2, 3]})
    content, path = "y,x,W\n1,1,1\n3,2,2\n", f"/models/{model['id']}/evaluate"
    for body in ({"content": content}, {"json": {"dataset": upload(client, content)["id"]}}):
        assert "Did you mean 'W'" in client.post(path, **body).json()["detail"]
