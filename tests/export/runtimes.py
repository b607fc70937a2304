"""Exported models, run as their users would run them. Data is a dict of lists, with None for a missing value."""

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pyarrow as pa

from glm_engine import InputError

_TYPES = {str: "TEXT", float: "FLOAT8", int: "INTEGER", bool: "BOOLEAN"}


def run_onnx(model, data):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feed = {}
    for given in session.get_inputs():
        values = data[given.name]
        text = given.type == "tensor(string)"
        feed[given.name] = np.array([value or "" for value in values], object) if text else np.array(values, float)
    return session.run(None, feed)[0]


def load(connection, data, types=None):
    """Each column takes the type of its first value."""
    types = {name: _TYPES[type(values[0])] for name, values in data.items()} | (types or {})
    columns = ", ".join('"' + name.replace('"', '""') + f'" {kind}' for name, kind in types.items())
    connection.execute("DROP TABLE IF EXISTS data")
    connection.execute(f"CREATE TABLE data ({columns})")
    if isinstance(connection, duckdb.DuckDBPyConnection):
        connection.from_arrow(pa.table({f"c{at}": values for at, values in enumerate(data.values())})).insert_into(
            "data"
        )
    else:
        marks = ", ".join(["%s" if isinstance(connection, psycopg.Connection) else "?"] * len(data))
        connection.cursor().executemany(f"INSERT INTO data VALUES ({marks})", list(zip(*data.values(), strict=True)))


def run_sql(connection, query, data, types=None):
    load(connection, data, types)
    rows = connection.execute(query).fetchall()
    assert {type(value) for row in rows for value in row} <= {float, type(None)}
    means = np.array(rows, float)
    return means[:, 0] if means.shape[1] == 1 else means


def predicted(model, data):
    """Row by row, with NaN for a row that is refused."""
    means = []
    for row in zip(*data.values(), strict=True):
        try:
            means.append(model.predict([dict(zip(data, row, strict=True))]).mean[0])
        except InputError:
            means.append(np.nan)
    return np.array(np.broadcast_arrays(*means), float)


def assert_same(found, expected):
    """To 1e-9 of each value, however small a probability or rate it is."""
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300, equal_nan=True, strict=True)
