import sqlite3
from contextlib import closing

import duckdb
import psycopg
import pytest

from glm_engine import to_onnx, to_sql
from tests.export.runtimes import run_onnx, run_sql
from tests.service.conftest import postgres, server  # noqa: F401


@pytest.fixture(scope="session", params=["sqlite", "duckdb", "postgresql"])
def database(request):
    with closing(_connect(request.param, request)) as connection:
        yield connection


@pytest.fixture(scope="session", params=["onnxruntime", "sqlite", "duckdb", "postgresql"])
def exported(request):
    """Takes a model and columns, and returns the means that the exported model gives in one runtime."""
    if request.param == "onnxruntime":
        yield lambda model, data: run_onnx(to_onnx(model), data)
        return
    with closing(_connect(request.param, request)) as connection:
        yield lambda model, data: run_sql(connection, to_sql(model), data)


def _connect(name, request):
    if name == "postgresql":
        return psycopg.connect(request.getfixturevalue("postgres").new_database(), autocommit=True)
    return sqlite3.connect(":memory:") if name == "sqlite" else duckdb.connect()
