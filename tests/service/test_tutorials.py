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


@pytest.mark.parametrize("name", ["insurance", "churn", "classifiers", "nightly"])
def test_a_tutorial_prints_what_it_shows(start_server, tmp_path, name):
    server = start_server()
    commands, shown = zip(*BLOCK.findall((ROOT / "docs" / "tutorials" / f"{name}.md").read_text()), strict=True)
    assert sum(map(bool, shown)) >= 4
    for expected, printed in zip(shown, run(commands, server.url, tmp_path), strict=True):
        # An ellipsis stands for anything, and the widths of columns do not matter.
        pieces = [re.escape(" ".join(piece.split())) for piece in expected.split("…")]
        assert re.search(".*".join(pieces), " ".join(printed.split())), printed


def test_the_readme_goes_from_nothing_to_its_prediction(start_server, tmp_path):
    server = start_server()
    readme = (ROOT / "README.md").read_text()
    _, curl, command = (block.replace("localhost:8000", server.url) for block, _ in BLOCK.findall(readme))
    by_curl, by_command = run([curl, command], server.url, tmp_path)
    shown = re.search(r'"mean": \[([\d.]+)', readme)[1]
    assert float(re.search(r'"mean":\[([\d.]+)', by_curl)[1]) == pytest.approx(float(shown))
    assert "district,engine,age,holders,claims,mean" in by_command
