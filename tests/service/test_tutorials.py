"""Each tutorial runs as written, and prints what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
BREAK = "--- next block ---"


def run(commands, url, folder):
    """What each block prints, when all of them run in one shell."""
    (folder / "examples").symlink_to(ROOT / "examples")
    script = f"echo '{BREAK}'\n".join(commands).replace("http://127.0.0.1:8000", url)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GLM_")}
    environment |= {"GLM_URL": url, "no_proxy": "*", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell = ["bash", "-e", "-o", "pipefail", "-c", script]
    result = subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(BREAK)


def check(page, url, folder):
    """Returns how many blocks show what they print."""
    commands, shown = zip(*BLOCK.findall(page), strict=True)
    for expected, printed in zip(shown, run(commands, url, folder), strict=True):
        # An ellipsis stands for anything, and the widths of columns do not matter.
        pieces = [re.escape(" ".join(piece.split())) for piece in expected.split("…")]
        assert re.search(".*".join(pieces), " ".join(printed.split())), printed
    return sum(map(bool, shown))


@pytest.mark.parametrize("name", ["insurance", "churn", "classifiers", "nightly"])
def test_a_tutorial_prints_what_it_shows(start_server, tmp_path, name):
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text()
    assert check(page, start_server().url, tmp_path) >= 4


def test_the_readme_goes_from_nothing_to_its_prediction_and_table(start_server, tmp_path):
    url = start_server().url
    _, after_serving = (ROOT / "README.md").read_text().split("make serve\n```")
    assert check(after_serving.replace("localhost:8000", url).replace(".venv/bin/", ""), url, tmp_path) == 3
