"""Properties of the readers, on generated files."""

import contextlib
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glm_engine import InputError, Labels, Needs
from service import formats
from tests.service.sample_files import COLUMNS, FORMS, text

LIMITS = formats.FileLimits(decompressed_bytes=2**26)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def read(content, columns, labels=(), **options):
    return formats.read(content, formats.ReadOptions(**options), LIMITS, Needs(list(columns), list(labels)))


def values(table, name):
    return [table.value(name, row) for row in range(table.rows)]


@seeded
@given(
    numbers=st.lists(
        st.decimals(-(10**7), 10**7, places=3).map(float) | st.integers(-5000, 5000), min_size=1, max_size=8
    ),
    marks=st.sampled_from([".", ".,", ",", ",.", ",\u00a0", ".'"]),
    separator=st.sampled_from(",;\t"),
)
def test_a_number_is_read_rightly_or_refused_as_ambiguous(numbers, marks, separator):
    cells = [f"{number:,}".translate({ord("."): marks[0], ord(","): marks[1:]}) for number in numbers]
    content = text([["g", "x"], *(["a", cell] for cell in cells)], delimiter=separator).encode()
    assert values(read(content, ["x"], decimal=marks[0]), "x") == numbers
    try:
        found = values(read(content, ["x"]), "x")
    except InputError as error:
        found = error.detail
    # With commas or tabs between the cells and no sign to the contrary, 1.234 is what it is in English.
    english = marks == ",." and separator != ";" and all("," not in cell for cell in cells)
    assert found == numbers or "ambiguous" in found or (english and found == [float(cell) for cell in cells])


@seeded
@given(
    labels=st.lists(st.text('aé€7,;"\n |', min_size=1, max_size=6).filter(str.strip), max_size=8),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_labels_come_back_as_typed(labels, separator, encoding):
    labels = ["word", *labels]
    content = text([["n", "g"], *enumerate(labels)], delimiter=separator).encode(encoding)
    assert values(read(content, ["g"], ["g"], separator=separator), "g") == labels


@pytest.mark.parametrize("form", ["csv", "utf-16", "gzip", "parquet", "arrow stream", "arrow file", "json lines"])
def test_a_damaged_file_is_read_or_refused(form):
    assert values(read(FORMS[form], COLUMNS), "amount") == COLUMNS["amount"]
    chance, refused = random.Random(form), 0
    for _ in range(120):
        content = bytearray(FORMS[form])
        for _ in range(chance.randint(1, 4)):
            content[chance.randrange(len(content))] = chance.randrange(256)
        refused += 1
        with contextlib.suppress(InputError):
            read(bytes(content), COLUMNS).select(COLUMNS)
            refused -= 1
    assert 0 < refused < 120 or (form == "gzip" and refused == 120)  # Its checksum covers all but a few bytes.


def test_loading_streaming_and_reading_agree_across_batches(tmp_path):
    rows = 400_000
    chance = np.random.default_rng(0)
    x, zone = chance.normal(size=rows).round(4), chance.integers(1, 9, rows)
    content = (
        ("x;zone;late\n" + "".join(f"{a};{b};1\n" for a, b in zip(x, zone, strict=True)) + "NA;NA;one\n")
        .replace(".", ",")
        .encode()
    )
    (upload := tmp_path / "upload").write_bytes(content)
    stored, needs = tmp_path / "stored", Needs(["x", "zone"], ["zone"])
    assert formats.ingest(upload, stored, formats.ReadOptions(), LIMITS).rows == rows + 1

    streamed = pq.read_table(formats.stream(stored, needs, tmp_path / "scratch").paths[0])
    for table in (formats.load(stored, needs), read(content, *needs), streamed):
        assert not isinstance(table["zone"], Labels)
        np.testing.assert_array_equal(table["x"], np.append(x, np.nan))
        np.testing.assert_array_equal(table["zone"], np.append(zone, np.nan))
    with pytest.raises(InputError, match=f"row {rows} holds 'one'"):
        formats.load(stored, Needs(["late"], []))
