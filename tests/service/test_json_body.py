import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glm_engine import InputError
from service.formats.json_body import read_json
from service.formats.json_decoding import decode

# Padding takes a body over the size from which numbers are read straight into arrays.
SIZES = pytest.mark.parametrize("padding", [b"", b" " * 5000], ids=["small", "large"])


def refusal(body, max_nesting=8):
    def read_every_column():
        table = read_json(body, max_nesting).table
        return [table[name] for name in table.names]

    with pytest.raises(InputError) as caught:
        read_every_column()
    return caught.value


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@SIZES
def test_rows_come_as_columns_objects_or_a_matrix(padding):
    for rows in ({"x0": [1, 3], "x1": [2.5, 4]}, [{"x0": 1, "x1": 2.5}, {"x1": 4, "x0": 3}], [[1, 2.5], [3, 4]]):
        fields, table, target = read_json(json.dumps({"data": rows, "quantiles": [0.5]}).encode() + padding, 8)
        assert (fields, target) == ({"quantiles": [0.5]}, None)
        assert table.matrix(("x0", "x1")).tolist() == [[1, 2.5], [3, 4]]


@SIZES
def test_y_joins_the_table(padding):
    _, table, target = read_json(b'{"X": [[1], [2]], "y": ["a", "b"]}' + padding, 8)
    assert (target, table.value("y", 1), table.value("x0", 1)) == ("y", "b", 2)


def test_a_large_matrix_never_becomes_python_numbers():
    pytest.importorskip("simdjson")
    values = np.random.default_rng(0).normal(size=(300, 4))
    matrix = decode(json.dumps({"X": values.tolist(), "include": ["eta"]}).encode(), 8)["X"]
    assert isinstance(matrix, np.ndarray)
    assert np.array_equal(matrix, values)


@SIZES
@pytest.mark.parametrize(
    ("body", "column", "row"),
    [
        (b'{"X": [[1, 2], [3], [4, 5, 6]]}', None, 1),
        (b'{"X": [[1, 2], 3]}', None, 1),
        (b'{"X": [[1, 2], "ab"]}', None, 1),
        (b'{"X": [[1, 2], [3, [4]]]}', "x1", 1),
        (b'{"X": [[1, [2, 3]], [4, []]]}', "x1", 0),
        (b'{"X": [[1, 2], [3, 4], [5, true]]}', "x1", 2),
        (b'{"data": {"a": [1, [2], 3]}}', "a", 1),
        (b'{"data": {"a": [1, 2, "3"]}}', "a", 2),
        (b'{"data": {"a": [1, 2], "b": [1]}}', "b", None),
        (b'{"data": {"a": [1, NaN]}}', "a", 1),
        (b'{"data": [{"a": 1}, {"a": -Infinity}]}', "a", 1),
        (b'{"X": [[1, 2], [3, 1e999]]}', "x1", 1),
        (b'{"X": [[1], [3]], "y": [NaN, 1]}', "y", 0),
    ],
)
def test_a_bad_cell_is_named(body, column, row, padding):
    assert refusal(body + padding).faults[0][:2] == (column, row)


@SIZES
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"[1]", "JSON object"),
        (b"null", "JSON object"),
        (b'{"data": {"a": ["Gen\xe8ve"]}}', "not UTF-8: byte 20"),
        (b'{"data": [1,]}', "not valid JSON"),
        (b'{"data": {"a": ["\\ud800"]}}', "not valid JSON"),
        (b'{"data": {"a": [1]}, "X": [[1]]}', "not both"),
        (b'{"y": [1]}', "needs `X`"),
        (b'{"level": NaN}', "NaN"),
        (b'{"a":' + b"[" * 8 + b"]" * 8 + b"}", "nested more than 8"),
        (b"[" * 100_000, "nested more than 8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_says_why(body, cause, padding):
    assert cause in refusal(body + padding).detail


@SIZES
def test_long_integers_stay_apart(padding):
    table = read_json(b'{"data": {"a": [9007199254740993, 9007199254740992]}}' + padding, 8).table
    assert table["a"].tolist() == [2**53 + 1, 2**53]


@SIZES
def test_keys_that_repeat_or_hold_a_nul_read_as_in_any_parser(padding):
    for body in (b'{"data": {"a": [1], "a": [2]}}', b'\xef\xbb\xbf{"data": {"a": [1], "a\\u0000b": [2]}}'):
        assert plain(decode(body + padding, 8)) == json.loads(body)


numbers = st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    numbers | st.none() | st.booleans() | st.text('a[]{}"\\', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["data", "X", "["]), inner),
)
near_matrices = st.lists(st.lists(st.integers(0, 9) | st.lists(st.integers(0, 9), max_size=2), min_size=2, max_size=2))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(values | near_matrices, st.integers(1, 5))
def test_the_size_of_a_body_changes_neither_its_value_nor_its_nesting(value, max_nesting):
    document = {"data": value}
    for body in (json.dumps(document).encode(), json.dumps(document).encode() + b" " * 5000):
        if depth(document) > max_nesting:
            with pytest.raises(InputError, match="nested"):
                decode(body, max_nesting)
        else:
            assert plain(decode(body, max_nesting)) == document
