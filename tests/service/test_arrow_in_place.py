"""A stream of plain floats is read without pyarrow, and must give what pyarrow gives."""

import numpy as np
import pyarrow as pa
import pytest

from glm_engine import InputError, Needs
from service import formats
from service.formats import FileLimits, ReadOptions
from service.formats.readers.arrow import float_matrix

FLOATS = {"a": [1.5, -2.0, np.nan], "b": [0.25, 1e300, 3.0], "unused": [7.0, 8.0, 9.0]}


def stream(*batches, **options):
    sink, batches = pa.BufferOutputStream(), list(map(pa.record_batch, batches))
    with pa.ipc.new_stream(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write(batch)
    return sink.getvalue().to_pybytes()


def read(body, **options):
    return formats.read(body, ReadOptions(**options), FileLimits(), Needs(["b", "a"], [])).matrix(("b", "a"))


@pytest.mark.parametrize(
    ("body", "in_place"),
    [
        (stream(FLOATS), True),
        (stream({"b": [1.0], "a": [2.0]}), True),
        (stream(FLOATS | {"a": [1.0, None, 2.0]}), False),
        (stream(FLOATS | {"a": [1, 2, 3]}), False),
        (stream(FLOATS, FLOATS), False),
        (stream(FLOATS, compression="zstd"), False),
        (stream(FLOATS)[:-8], False),
    ],
    ids=["floats", "one row", "a gap", "integers", "two batches", "compressed", "no end mark"],
)
def test_both_ways_give_the_same_rows(body, in_place):
    assert (float_matrix(body) is not None) == in_place
    np.testing.assert_array_equal(read(body), read(body, format="arrow"))


def test_damage_is_refused_or_changes_nothing_that_pyarrow_would_read_otherwise():
    whole, rng, compared = stream(FLOATS), np.random.default_rng(0), 0
    for at in range(len(whole)):
        damaged = whole[:at] + bytes([rng.integers(256)]) + whole[at + 1 :]
        found = float_matrix(damaged)
        try:
            expected = read(damaged, format="arrow")
        except InputError:
            continue
        if found:
            np.testing.assert_array_equal(read(damaged), expected)
            compared += 1
    assert compared > len(whole) // 10
