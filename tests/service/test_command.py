"""The client commands, against the running service."""

import csv
import io
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from glm_engine import Spec
from service.cli import main
from service.cli.saving import write_chunks
from service.formats import ReadOptions
from tests.export import samples as export_samples
from tests.service.running import free_port, until
from tests.service.sample_files import FORMS

EXAMPLES = Path(__file__).parents[2] / "examples"
INSURANCE = shlex.quote(str(EXAMPLES / "insurance.csv"))
MOTOR = f"train {INSURANCE} --family poisson --formula 'claims ~ C(district) + engine + age' --exposure holders"


@pytest.fixture(scope="module")
def run(server):
    def run(line, code=0, stdin=None, **environment):
        environment = {"GLM_URL": server.url, "GLM_API_KEY": None, "NO_PROXY": "*"} | environment
        result = CliRunner().invoke(main, line, stdin, environment, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="module")
def motor(run):
    return run(f"{MOTOR} --name command-motor").stdout


def rows_of(output, **dialect):
    return list(csv.DictReader(io.StringIO(output), **dialect))


def test_train_prints_the_summary_that_r_prints(run, motor):
    lines = [line.split() for line in motor.splitlines()]
    assert ["Coefficient", "Estimate", "Std.", "Error", "z", "value", "Pr(>|z|)", "Relativity"] in lines
    assert ["district[4]", "0.234205", "0.0616733", "3.798", "0.000146", "***", "1.264"] in lines
    assert "Residual deviance: 51.42 on 54 degrees of freedom" in motor
    assert run("show command-motor").stdout == motor


def test_train_prints_findings_and_removes_its_upload(run, client):
    model = json.loads(run("train - --family bernoulli --target y --json", stdin="x,y\n1,a\n2,a\n3,b\n4,b\n").stdout)
    assert client.get(f"/datasets/{model['dataset']}").status_code == 404
    assert "- separation: " in run(f"show {model['id']}").stdout


def test_train_prints_smooths_random_effects_and_constraints(run, tmp_path):
    pq.write_table(pa.table(export_samples.training()), file := tmp_path / "rows.parquet")
    rules = "--constraint age max=-1 --constraint age min=-2 --constraint town increasing"
    rules += " --constraint town order=small,large --constraint shift max=99"
    formula = "wavy ~ s(x) + age + town + shift + (x | shop)"
    printed = run(f"train {file} --family gaussian --formula '{formula}' {rules} --name command-terms").stdout
    summary, lines = json.loads(run("show command-terms --json").stdout)["summary"], printed.splitlines()
    words, slope = [line.split() for line in lines], summary["random_effects"][1]
    smooth = next(term for term in summary["terms"] if term["name"] == "s(x)")
    assert ["s(x)", f"{smooth['edf']:.4g}"] in [line[:2] for line in words]
    assert ["shop", "x", f"{slope['std_dev']:.6g}", "(intercept)"] in [line[:4] for line in words]
    assert ["age", "-1", "NA", "NA", "NA", "max"] in words
    assert any(line.startswith("Constraints that bind: age") and "shift" not in line for line in lines)
    scored = run("predict command-terms -", stdin="x,age,town,shift,shop\n1,30,small,0,new\n1,30,small,0,shop 1\n")
    assert [row["unseen"] for row in rows_of(scored.stdout)] == ["shop", ""]


def test_options_reach_the_request(run):
    line = (
        "train - --family gaussian --target y --features amount,city --no-intercept --alpha 0.5 --l1-ratio 1 --seed 3"
    )
    result = run(f"{line} --decimal comma --keep-data --json", stdin=FORMS["decimal commas"])
    model = json.loads(result.stdout)
    spec = model["spec"]
    assert (spec["features"], spec["intercept"], spec["solver"]["seed"]) == (["amount", "city"], False, 3)
    assert (spec["penalty"]["alpha"], spec["penalty"]["l1_ratio"]) == (0.5, 1)
    assert model["dataset"] in result.stderr
    assert "Rows: 24" in run(f"train --dataset {model['dataset']} --family gaussian --target y").stdout


def test_every_field_of_a_request_has_an_option():
    names = {option.name for option in main.commands["train"].params}
    groups = {"penalty", "solver", "holdout", "smoothing"}
    assert (Spec.model_fields.keys() | ReadOptions.model_fields.keys()) - names == groups


@pytest.mark.parametrize(("cells", "positive"), [(("0", "1"), "0"), (("FALSE", "TRUE"), "FALSE"), (("a", "b"), "a")])
def test_the_positive_class_is_given_as_the_file_spells_it(run, cells, positive):
    content = "y\n" + "\n".join([cells[0]] * 3 + [cells[1]])
    model = json.loads(
        run(f"train - --family bernoulli --target y --positive-class {positive} --json", stdin=content).stdout
    )
    assert model["summary"]["coefficients"][0]["estimate"] == pytest.approx(1.0986123)


def test_predict_writes_the_rows_with_their_predictions(run, motor, tmp_path):
    rows = rows_of(run(f"predict command-motor {INSURANCE} --include interval").stdout)
    assert list(rows[0]) == ["district", "engine", "age", "holders", "claims", "mean", "lower", "upper"]
    assert (len(rows), rows[0]["engine"], float(rows[0]["mean"])) == (64, "<1l", pytest.approx(31.863585))
    means = [float(row["mean"]) for row in rows]
    assert json.loads(run(f"--json predict command-motor {INSURANCE}").stdout)["mean"] == means
    run(f"predict command-motor {INSURANCE} -o {tmp_path}/out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["mean"].to_pylist() == means


def test_predict_keeps_the_files_dialect_and_disarms_its_text(run, motor):
    content = "New business\n\nmean;district;engine;age;holders\n=1+1;1;<1l;<25;197,0\n\n-2,5;1;<1l;<25;98,5\n"
    rows = rows_of(run("predict command-motor -", stdin=content).stdout, delimiter=";")
    assert [row["mean"] for row in rows] == ["'=1+1", "-2,5"]
    assert [row["predicted_mean"][:6] for row in rows] == ["31,863", "15,931"]


@pytest.mark.parametrize("form", ["xlsx", "parquet", "arrow file", "json lines"])
def test_predict_writes_any_file_as_csv(run, form):
    model = json.loads(run("train - --family gaussian --target y --json", stdin=FORMS[form]).stdout)
    rows = rows_of(run(f"predict {model['id']} -", stdin=FORMS[form]).stdout)
    assert rows[0]["city"] == "Genève"
    assert sum(float(row["y"]) - float(row["mean"]) for row in rows) == pytest.approx(0, abs=1e-9)


def test_evaluate_models_and_families(run, motor):
    assert ["deviance", "51.42"] in [
        line.split() for line in run(f"evaluate command-motor {INSURANCE}").stdout.splitlines()
    ]
    assert run("models --name command-motor").stdout.splitlines()[1].split()[1:4] == [
        "command-motor@1",
        "ready",
        "poisson",
    ]
    assert len(json.loads(run("families --json").stdout)["families"]) == len(run("families").stdout.splitlines()) - 1
    assert "log" in run("families poisson").stdout


def test_a_model_is_exported_imported_updated_pinned_and_deleted(run, motor, tmp_path):
    run(f"export command-motor -o {tmp_path}/motor.json")
    assert run(f"import {tmp_path}/motor.json --name command-copy").stdout == "Imported as command-copy@1.\n"
    assert "Rows: 128" in run(f"update command-copy {INSURANCE} --name command-copy").stdout
    run("pin command-copy 1")
    assert run("show command-copy").stdout.startswith("Model command-copy@1 ")
    run("unpin command-copy")
    assert run("show command-copy").stdout.startswith("Model command-copy@2 ")
    run("delete command-copy@2")
    run("show command-copy@2", code=1)


def test_a_refusal_exits_with_1_and_names_the_cells(run):
    content = "y,x\n1,1\n2,2 kg\n3,\x1b[2J\n4,4\n5,5\n"
    result = run("train - --family gaussian --target y --encoding utf-8", code=1, stdin=content)
    assert result.stdout == ""
    assert "column x, row 2" in result.stderr
    assert "\x1b" not in result.stderr
    assert json.loads(run("show no-such-model --json", code=1).stdout)["status"] == 404


def test_a_failed_fit_exits_with_1(run):
    line = f"train {INSURANCE} --family gaussian --target claims --features holders --solver sgd --learning-rate 100"
    assert "learning_rate" in run(line, code=1).stderr


def test_wrong_usage_exits_with_2(run):
    run("train --family poisson", code=2)
    run("predict motor no-such-file.csv", code=2)
    run(f"{MOTOR} --theta nan", code=2)


def test_no_server_is_one_line_and_exit_3(run):
    result = run(f"models --url http://127.0.0.1:{free_port()}", code=3)
    assert len(result.output.splitlines()) == 1
    assert "glm-service serve" in result.stderr


def test_the_key_comes_from_the_environment(run, start_server):
    url = start_server(api_key="a-long-enough-secret-key", fit_workers=0).url
    assert "GLM_API_KEY" in run(f"--url {url} models", code=1).stderr
    assert run("models", GLM_URL=url, GLM_API_KEY="a-long-enough-secret-key").stdout == "No models yet.\n"


def test_a_terminal_sees_progress_and_ctrl_c_cancels_the_fit(start_server):
    server = start_server(fit_workers=0)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "service.cli", *shlex.split(MOTOR), "--url", server.url]
    with subprocess.Popen(
        command, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        os.close(terminal)
        seen = bytearray()
        until(lambda: seen.extend(os.read(screen, 4096)) or b"queued" in seen)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    os.close(screen)
    assert b"Uploading insurance.csv" in seen
    assert b"100%" in seen
    assert [model["status"] for model in server.client.get("/models").json()["models"]] == ["cancelled"]
    assert server.client.get("/datasets").json()["datasets"] == []


def test_a_reply_that_breaks_off_leaves_the_output_as_it_was(tmp_path):
    def broken():
        yield b"mean\n1\n"
        raise KeyboardInterrupt

    (output := tmp_path / "priced.csv").write_bytes(b"yesterday")
    output.chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        write_chunks(broken(), output)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"yesterday"]
    write_chunks([b"to", b"day"], output)
    assert (output.read_bytes(), output.stat().st_mode & 0o777) == (b"today", 0o600)
