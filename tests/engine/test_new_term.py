"""The architecture guide's recipe for a new kind of term, followed in a copy of the engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
X, Y = [-2.0, -1, 0, 1, 2, -2, -1, 0, 1, 2], [0.0, 2, 1, 4, 2, 1, 0, 3, 2, 4]
USE = f"""
import json, sqlite3
from glm_engine import Model, fit, to_sql

model = Model.from_json(fit({{"x": {X}, "y": {Y}}}, family="gaussian", formula="y ~ shrunk(x)").to_json(True))
found = model.predict({{"x": [1.0]}}, include=["contributions", "interval"])
database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE data AS SELECT 1.0 AS x")
exported = database.execute(to_sql(model)).fetchone()[-1]
print(json.dumps([found.contributions["shrunk(x)"][0], found.mean[0], exported, model.summary.terms[0].edf]))
"""


def test_a_term_in_one_file_is_fitted_stored_and_exported(tmp_path):
    engine = shutil.copytree(ROOT / "glm_engine", tmp_path / "glm_engine")
    guide = (ROOT / "docs" / "architecture.md").read_text()
    (engine / "terms" / "shrunk.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    registry = engine / "terms" / "__init__.py"
    added = "from glm_engine.terms.shrunk import Shrunk\nAnySpecial = Shrunk | "
    registry.write_text(registry.read_text().replace("AnySpecial = ", added))
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path, env=environment)
    slope, mean, exported, edf = json.loads(output)

    # For one centred column, REML keeps the share 1 − 1 / F of the least-squares slope.
    plain = sum(x * y for x, y in zip(X, Y, strict=True)) / 20
    explained, total = 20 * plain**2, sum((y - 1.9) ** 2 for y in Y)
    share = 1 - (total - explained) / 8 / explained
    assert (slope, edf) == pytest.approx((share * plain, share), rel=1e-3)
    assert exported == pytest.approx(mean, rel=1e-12)
