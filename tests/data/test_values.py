"""JSON, .npz, Python values and frames."""

import io
import math
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pgmlang.base.errors import DataError, EvidenceError
from pgmlang.formats.data import Request, cells_of, number_of
from pgmlang.graph.domain import BOOL, INT, REAL, Domain
from pgmlang.graph.variables import Axis
from tests.data.reading import FIELD, SOIL, bind, columns, labelled, listed, sources_of

GIVEN = {"dose": [1, None, 2.5], "soil": ["sand", None, "clay"], "grew": [True, False, None]}
EXPECTED = {**GIVEN, "soil": [1, None, 0]}


def converted(value, domain, rank, axes=None, ragged=False):
    cells = cells_of(value, Request("x", rank, ragged), "data")
    return cells.convert(domain, axes or [Axis(size) for size in cells.shape])


@pytest.mark.parametrize(
    "source",
    [
        GIVEN,
        pd.DataFrame(GIVEN),
        pd.DataFrame(GIVEN, index=[7, 3, 5]).convert_dtypes(),
        pd.DataFrame(GIVEN).astype({"soil": "category"}),
        pd.DataFrame(GIVEN).set_index("soil"),
        pl.DataFrame(GIVEN, strict=False),
        pl.DataFrame(GIVEN, strict=False).cast({"soil": pl.Categorical}),
        {name: pd.Series(values) for name, values in GIVEN.items()},
        {name: pl.Series(values, strict=False) for name, values in GIVEN.items()},
        [dict(zip(GIVEN, row, strict=True)) for row in zip(*GIVEN.values(), strict=True)],
        {
            "dose": np.array([1, np.nan, 2.5], np.float32),
            "soil": np.ma.masked_equal(["sand", "x", "clay"], "x"),
            "grew": np.ma.masked_array([True, False, True], [0, 0, 1]),
        },
        {
            "dose": (np.int8(1), pd.NA, "2.5"),
            "soil": ["Sand", math.nan, "clay"],
            "grew": [1, 0, "?"],
        },
    ],
)
def test_every_container_gives_the_same_values(source):
    assert columns(source, FIELD) == EXPECTED


def test_files(save, tmp_path):
    text = '{"dose": [1, NaN, 2.5], "soil": ["sand", null, "clay"], "grew": [true, false, "NA"]}'
    assert columns(save(text, "d.json"), FIELD) == EXPECTED
    np.savez(
        tmp_path / "d.npz", dose=[1, np.nan, 2.5], soil=["sand", "", "clay"], grew=[1, 0, np.nan]
    )
    assert columns(tmp_path / "d.npz", FIELD) == EXPECTED


def test_numbers_are_labels_and_never_positions():
    domain = Domain("labels", ("2", "1", "0"))
    assert listed(converted(np.array([0, 2.0, np.nan]), domain, 1)) == [2, 0, None]
    assert cells_of(np.array([3.0, np.nan, 1]), Request("x", 1), "data").labels() == ["1", "3"]
    with pytest.raises(DataError, match=r"x\[0\]: 0 is not one of the states"):
        converted([0], SOIL, 1)


def test_an_accent_is_one_label_however_it_is_encoded():
    assert cells_of(["cafe\u0301", "caf\u00e9"], Request("x", 1), "data").labels() == ["caf\u00e9"]


def test_labelled_axes_are_matched_by_label():
    axes = [labelled("a", "b"), labelled("u", "v")]
    by_label = {"b": {"v": 4, "u": 3}, "a": {"u": 1, "v": 2}}
    frame = pd.DataFrame({"v": [4, 2], "u": [3, 1]}, index=["b", "a"])
    for value in by_label, frame, {"b": [3, 4], "a": np.array([1, 2])}, [[1, 2], [3, 4]]:
        assert listed(converted(value, INT, 2, axes)) == [[1, 2], [3, 4]]
    assert listed(converted(frame["v"], INT, 1, axes[:1])) == [2, 4]
    assert listed(converted(frame["v"], INT, 1)) == [4, 2]


def test_ragged_and_wholly_missing_rows():
    bound = converted({"b": [1, 2], "a": [3]}, INT, 2, [labelled("a", "b")], ragged=True)
    assert (listed(bound), bound.row_starts.tolist()) == ([3, 1, 2], [0, 1, 3])
    assert bound.place(2) == "data, x[b, 1]"
    assert listed(converted([None, [1, 2]], INT, 2)) == [[None, None], [1, 2]]


def test_a_simplex_is_normalised_and_the_callers_array_is_kept():
    given = np.array([[0.333, 0.333, 0.333]])
    assert converted(given, Domain("simplex"), 2).values == pytest.approx(np.full((1, 3), 1 / 3))
    assert given[0, 0] == 0.333
    assert listed(converted([[1e-12, 0], [0, 1e12]], Domain("covariance"), 2))[0] == [1e-12, 0]


@pytest.mark.parametrize(
    ("value", "domain", "rank", "message"),
    [
        ([[1, 2], [3]], INT, 2, r"x\[1\]: this has 1 values, but x\[0\] has 2"),
        ([1, 2], INT, 2, "2 axes"),
        ([[1]], INT, 1, "one value is due"),
        (np.zeros((2, 2)), INT, 1, "one value is due"),
        ([10**400], REAL, 1, "too large"),
        ([2**53 + 1], INT, 1, "15 digits"),
        ([1j], REAL, 1, "one number or label"),
        ([[1, 0], [0.5, 0.4]], Domain("simplex"), 2, r"x\[1, 0\].*sum to 0.9"),
        ([[1, 2], [2, 1]], Domain("covariance"), 2, "positive definite"),
        ([[1, 0.5], [0, 1]], Domain("covariance"), 2, "symmetric"),
    ],
)
def test_faults_are_named(value, domain, rank, message):
    with pytest.raises(DataError, match=message):
        converted(value, domain, rank)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": [1],\n "x": [2]}', "'x' appears twice"),
        ('{"x":\n [1 2]}', r"d.json:2:5: this is not valid JSON"),
        ("[1, 2]", "does not name"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_json(save, text, message):
    with pytest.raises(DataError, match=message):
        columns(save(text, "d.json"), {"x": INT})


def test_archives_with_pickles_or_false_sizes_are_refused(tmp_path):
    path = tmp_path / "d.npz"
    np.savez(path, x=np.array([{}], object))
    with pytest.raises(DataError, match="pickled"):
        columns(path, {"x": INT})
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(DataError, match="cut short"):
        columns(path, {"x": INT})


def test_later_sources_win_and_unused_ones_are_errors(save):
    sources = sources_of(save('{"rate": 1, "note": "x"}', "d.json"))
    sources.add_values({"rate": 2}, "--set")
    assert listed(bind(sources, Request("rate", 0, file=save("rate\n3")), INT)) == 2
    sources.check_used(["rate"])
    sources.add_values({"rat": 2}, "--set")
    sources.add_file(save("height\n1\n", "other.csv"))
    with pytest.raises(Exception, match=r"(?s)did you mean 'rate'.*other.csv supplies nothing"):
        sources.check_used(["rate"])


def test_one_observed_value():
    assert [number_of(SOIL, value) for value in ("sand", "SAND", '"loam, wet"')] == [1, 1, 2]
    assert [number_of(BOOL, value) for value in (True, "False", np.int64(1))] == [1, 0, 1]
    assert number_of(Domain("labels", ("True", "False")), True) == 0
    assert math.isnan(number_of(REAL, None))
    for domain, value in (SOIL, ""), (SOIL, [1]), (REAL, "inf"), (INT, "1.5"), (SOIL, 1):
        with pytest.raises(EvidenceError):
            number_of(domain, value)


def test_no_frame_library_is_imported():
    code = (
        "import sys, pgmlang.formats.data; sys.exit(bool({'pandas', 'polars'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
