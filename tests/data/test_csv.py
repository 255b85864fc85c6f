import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmlang.base.errors import DataError
from pgmlang.formats.data import Request, Sources, csv_lines
from pgmlang.graph.domain import BOOL, INT, REAL, Domain
from pgmlang.graph.variables import Axis
from tests.data.reading import FIELD, bind, columns, labelled, listed, sources_of

CLEAN = "dose,soil,grew\n1.5,sand,true\n-2.25,clay,\n3,sand,false\n"
EXPECTED = {"dose": [1.5, -2.25, 3.0], "soil": [1, 0, 1], "grew": [True, None, False]}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "padding": CLEAN.replace(",", " , "),
    "title": "Field log, spring\n\n" + CLEAN,
    "title that is a name": "Dose\n" + CLEAN,
    "title that holds a name": "Plots by dose, soil, and year\n" + CLEAN,
    "empty rows": CLEAN + ",,\n , ,\n\n",
    "closing separators": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "commented header": "# " + CLEAN,
    "minus sign": CLEAN.replace("-", "\u2212"),
    "markers": CLEAN.replace("clay,", "clay,NA"),
    "digits for bool": CLEAN.replace("true", "1.0").replace("false", "0"),
    "quotes": 'note,dose,soil,grew\n"a, ""b""\nc","1.5", "sand",true\n,-2.25,clay,?\n,3,sand,0',
    "unread columns": ",dose,x,soil,x,grew\n0,1.5,,sand,,true\n1,-2.25,,clay,,\n2,3,,sand,,false",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(save, form):
    assert columns(save(FORMS[form]), FIELD) == EXPECTED


def test_gzipped_and_spaced_files(save):
    assert columns(save(gzip.compress(CLEAN.encode()), "T.CSV.gz"), FIELD) == EXPECTED
    spaced = "dose  soil grew\n 1.5 sand true\n-2.25 clay NA\n3 sand false\n"
    assert columns(save(spaced, "t.txt"), FIELD) == EXPECTED


@pytest.mark.parametrize(
    ("text", "domain", "expected"),
    [
        ("x;y\n1,234;a\n2,500;b", REAL, [1.234, 2.5]),
        ("x;y\n1.234;a\n2.500;b", REAL, [1.234, 2.5]),
        ("x;y\n1.234,5;a\n2.000;b\n0,5;c", REAL, [1234.5, 2000, 0.5]),
        ('x,y\n"1,234.5",a\n"2,000",b', REAL, [1234.5, 2000]),
        ('x,y\n"1,234,567",a\n"2,000",b', INT, [1234567, 2000]),
        ("x;y\n1 234,5;a\n2\u00a0000;b", REAL, [1234.5, 2000]),
        ("x\n1,5\n\n2,125\n", REAL, [1.5, None, 2.125]),
        ("x,\n1,\n\n2,\n,\n", INT, [1, None, 2]),
        ("x\n1e3\nnan\nNA\n", INT, [1000, None, None]),
        ('x\n1\n""\n', INT, [1, None]),
        ("x,y\n1,1\n,\n2,2\n,\n", INT, [1, None, 2]),
        ("x\n2\n0\n1.0\n", Domain("labels", ("2", "1", "0")), [0, 2, 1]),
        ("x\nNA\n?\nnull\n", Domain("labels", ("EU", "NA")), [1, None, None]),
        ("x\na\nA\n", Domain("labels", ("A", "a")), [1, 0]),
        ("x\ncafe\u0301\n", Domain("labels", ("tea", "caf\u00e9")), [1]),
        ("x\n", REAL, []),
    ],
)
def test_values(save, text, domain, expected):
    assert columns(save(text), {"x": domain}) == {"x": expected}


@pytest.mark.parametrize(
    ("text", "domain", "words"),
    [
        ('x,y\n"1,234",a\n5,b', REAL, ["row 2", "ambiguous", "1234 or 1.234"]),
        ("x;y\n1.234;0,5\n2.500;1,5", REAL, ["row 2", "ambiguous"]),
        ("x;y\n950;a\n1.200;b", REAL, ["row 3", "ambiguous"]),
        ("x;y\n1.000;a", INT, ["ambiguous"]),
        ("x;y\n1,5;a\n1.234;b", REAL, ["row 3", "mix"]),
        ("x,y\n1,5,a\n", REAL, ["row 2", "3 cells", "decimal commas"]),
        ("x,y\n1,a\n2\n", REAL, ["row 3", "1 cell,"]),
        ("x,y,x\n1,2,3\n", REAL, ["columns 1 and 3"]),
        ('x,y\n1,a\n2,"b\n3,c\n', REAL, ["row 3", "never closed"]),
        ('x,y\n1,"a\n2,"b\n', REAL, ["row 2", "closing quote"]),
        ("Title\n\nx,y\n1,a\n\ntwo,b\n", REAL, ["row 6, column 'x'", "'two' is not a number"]),
        ("x\n1.5\n", INT, ["row 2", "integer"]),
        ("x\n7\n", Domain("integers", range(1, 7)), ["1..6"]),
        ("x\n0\n", Domain("positive"), ["positive"]),
        ("x\n50%\n", Domain("probability"), ["percentage"]),
        ("x\nclai\n", FIELD["soil"], ["did you mean 'clay'"]),
        ("x\n1\n", FIELD["soil"], ["'1' is not one of the states"]),
        ("x\nAB\n", Domain("labels", ("ab", "Ab")), ["'AB'"]),
        ("x\n2\n", BOOL, ["false, true"]),
        ("x\n1\n".encode("utf-16"), REAL, ["UTF-8"]),
        ("x\n1\n".encode("utf-16-le"), REAL, ["UTF-8"]),
        ("\n\n", REAL, ["empty"]),
    ],
)
def test_faults_are_named(save, text, domain, words):
    with pytest.raises(DataError) as caught:
        columns(save(text), {"x": domain})
    assert all(word in str(caught.value) for word in ["table.csv", *words]), caught.value


def test_rows_are_numbered_across_blocks(save):
    path = save("x,y\n" + "1,1\n" * 500 + ",\n" * 700 + "\n" + "1,1\n" * 99 + "bad,1\n")
    with pytest.raises(DataError, match="row 1302,"):
        columns(path, {"x": REAL})


def test_a_misspelt_column_gets_a_hint(save):
    with pytest.raises(DataError, match="did you mean 'dosse'"):
        Sources().fetch(Request("dose", 1, file=save("Log\ndosse,y\n1,2\n")))


def test_keys_order_the_rows_and_an_absent_key_is_missing(save):
    request = Request("risk", 1, file=save("risk,county\n0.7,Pine\n0.1,ash\n"), key="county")
    assert Sources().fetch(request).keys(0) == ["Pine", "ash"]
    bound = bind(Sources(), request, REAL, [labelled("Ash", "Elm", "Pine")])
    assert listed(bound) == [0.1, None, 0.7]
    assert "row 3" in bound.place(0)
    assert "no entry for risk[Elm]" in bound.place(1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,2000\n2,2000", "row 3.*twice"), ("1,1999", "row 2.*2000..2001"), ("1,", "missing")],
)
def test_bad_keys(save, rows, message):
    request = Request("n", 1, file=save("n,year\n" + rows), key="year")
    with pytest.raises(DataError, match=message):
        bind(Sources(), request, INT, [Axis(2, None, Domain("integers", range(2000, 2002)))])


def test_named_columns_fill_the_second_axis(save):
    sources = sources_of(save("b,a,c\n1,2,\n3,4,5\n"))
    request = Request("x", 2, columns=("a", "b"))
    assert listed(bind(sources, request, INT)) == [[2, 1], [4, 3]]
    assert listed(bind(sources, request, INT, [Axis(2), labelled("b", "a")])) == [[1, 2], [3, 4]]
    ragged = bind(sources, Request("x", 2, True, columns=("a", "b", "c")), INT)
    assert (listed(ragged), ragged.row_starts.tolist()) == ([2, 1, 4, 3, 5], [0, 2, 5])
    assert ragged.place(2).endswith("row 3, column 'a'")


def test_an_overriding_tables_key_does_not_replace_data_from_another_file(save):
    wells = Request("county", 1, file=save("county\nElm\nElm\nAsh\n", "wells.csv"))
    risk = Request("risk", 1, file=save("", "risks.csv"), key="county")
    sources = sources_of(save("county,risk\nElm,0.5\nAsh,0.25\n"))
    sources.expect([wells, risk])
    assert sources.fetch(wells).shape == (3,)
    assert listed(bind(sources, risk, REAL, [labelled("Ash", "Elm")])) == [0.25, 0.5]


def test_a_file_is_read_once(save):
    path = save(CLEAN)
    sources = Sources()
    sources.fetch(Request("dose", 1, file=path))
    path.unlink()
    assert sources.fetch(Request("soil", 1, file=path)).labels() == ["sand", "clay"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False), st.integers(0, 2), st.none() | st.booleans()),
        max_size=5,
    ),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerow(FIELD)
        for dose, soil, grew in rows:
            numeral = repr(dose).replace(".", "," if separator == ";" else ".")
            writer.writerow([numeral, FIELD["soil"].states[soil], grew])
    assert columns(path, FIELD) == {name: [row[k] for row in rows] for k, name in enumerate(FIELD)}


def test_written_labels_are_never_formulas():
    row = ["=1+1", "+A1", "-x", "@a", " =b", "a;=c", "\t=d", "-1.5", -2.0, "a-b", None, True]
    [cells] = csv.reader(io.StringIO(csv_lines([row]).decode()))
    assert cells[:7] == ["'=1+1", "'+A1", "'-x", "'@a", "' =b", "a;'=c", "\t'=d"]
    assert cells[7:] == ["-1.5", "-2.0", "a-b", "", "true"]


@pytest.mark.parametrize(
    ("ending", "more"), [("\n\n", []), ("\r\n", []), ("NA\n\n", [None]), ('""\n', [None])]
)
def test_blank_lines_at_the_end_of_one_column_are_nothing(save, ending, more):
    assert columns(save(f"x\n1\n\n2\n{ending}"), {"x": REAL}) == {"x": [1, None, 2, *more]}
