import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pgmlang.base.errors import DataError
from pgmlang.formats.data import read_rows
from tests.data.reading import FIELD

CASES = {"case": ["07", "b", "c"], "Soil": ["sand", None, "clay"], "dose": [None, 2.0, 3.0]}


def test_every_source_gives_the_same_rows(save):
    path = save("Cases\ncase;Soil;dose\n07;sand;\nb;;2,0\nc;clay;3\n;;\n")
    for source in path, CASES, pd.DataFrame(CASES), pl.DataFrame(CASES):
        batches = list(read_rows(source, FIELD, ["case"], batch_rows=2))
        assert [rows.ids["case"] for rows in batches] == [["07", "b"], ["c"]]
        assert {rows.names for rows in batches} == {("soil", "dose")}
        numbers = np.concatenate([rows.numbers for rows in batches])
        np.testing.assert_array_equal(numbers, [[1, np.nan], [np.nan, 2], [0, 3]])


def test_other_columns_are_skipped_and_no_rows_is_one_empty_batch(save):
    [rows] = read_rows(save("remark,dose\n"), FIELD)
    assert (rows.skipped, rows.numbers.shape) == (("remark",), (0, 1))


@pytest.mark.parametrize(
    ("text", "ids", "message"),
    [
        ("dose,soyl1,greww\n1,a,b\n", [], "did you mean 'grew'"),
        ("a,b\n1,2\n", [], "no column names a variable"),
        ("dose,Dose\n1,2\n", [], "columns 1 and 2"),
        ("dose,cases\n1,2\n", ["case"], "did you mean 'cases'"),
        ("dose\n" + "1\n" * 600 + "x\n", [], "row 602, column 'dose'"),
    ],
    ids=range(5),
)
def test_faults_are_named(save, text, ids, message):
    with pytest.raises(DataError, match=message):
        list(read_rows(save(text), FIELD, ids, batch_rows=100))


def test_memory_does_not_grow_with_the_file(save):
    def peak(count):
        path = save("dose,soil\n" + "1.25,sand\n" * count)
        tracemalloc.start()
        try:
            assert sum(len(rows.numbers) for rows in read_rows(path, FIELD, (), 512)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) < 1.3 * peak(20_000)
