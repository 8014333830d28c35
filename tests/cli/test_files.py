import pandas as pd
import pytest

from mlsr.cli.arguments import Dialect
from mlsr.cli.delimited import as_csv
from mlsr.cli.files import read_source
from mlsr.cli.uses import Uses
from mlsr.cli.values import Converter
from mlsr.errors import DataError

CLEAN = "g,x,y\n007,1,2.5\n7,2,\nZürich,1000,-0.25\nNone,4,8\n"
EXPECTED = pd.DataFrame({"g": ["007", "7", "Zürich", "None"], "x": [1, 2, 1000, 4], "y": [2.5, None, -0.25, 8]})
HEADER, *ROWS = CLEAN.splitlines()
NUMBERED = "".join(f'"{number}",{row}\n' for number, row in enumerate(ROWS, 1))


@pytest.fixture
def read(tmp_path):
    def from_text(text, written_in="utf-8", labels=("g",), **options):
        (tmp_path / "table.csv").write_bytes(text.encode(written_in))
        source = read_source(str(tmp_path / "table.csv"), Dialect(**options))
        uses = Uses(labels=labels, measures=set(source.names) - set(labels))
        return Converter(source).table(uses).reset_index(drop=True)

    return from_text


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("2.5", '"2,5"').replace("-0.25", '"-0,25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "NA": CLEAN.replace("2,\n", "2,NA\n"),
    "write.csv row names": '"","g","x","y"\n' + NUMBERED,
    "write.table row names": '"g","x","y"\n' + NUMBERED,
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a sep line for a colon": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "quotes after spaces": CLEAN.replace(",2.5", ', "2.5"'),
    "trailing separators": HEADER + "\n" + ",\n".join(ROWS) + ",\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(read, variant):
    pd.testing.assert_frame_equal(read(VARIANTS[variant]), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "written_in", "option", "value"),
    [
        ("Trial 4\n" + CLEAN, "utf-8", "skip", 1),
        ("Trial 4,,\n\n" + CLEAN, "utf-8", "skip", 1),
        (CLEAN, "cp1252", "encoding", "cp1252"),
        (CLEAN, "utf-16", "encoding", "utf-16"),
        (CLEAN.replace("1000", '"1,000"'), "utf-8", "thousands", ","),
    ],
)
def test_the_message_names_the_option_that_mends_it(read, text, written_in, option, value):
    with pytest.raises(DataError, match=f"--{option}"):
        read(text, written_in)
    pd.testing.assert_frame_equal(read(text, written_in, **{option: value}), EXPECTED, check_dtype=False)


def test_labels_that_look_like_numbers(read):
    assert list(read("g,x\n007,01\n7,02\n").g) == list(read("g,x\n007,01\n7,02\n", labels=()).g) == ["007", "7"]
    assert list(read("g,x\n1.1,1\n1.10,2\n").g) == ["1.1", "1.10"]
    assert read("g,x\n10,01\n9,02\n").to_dict("list") == {"g": [10, 9], "x": [1, 2]}


@pytest.mark.parametrize("mark", [";", "\t"])
def test_a_comma_in_a_name_is_not_the_separator(read, mark):
    assert read(f"dose, mg{mark}y\n1,5{mark}2\n").to_dict("list") == {"dose, mg": [1.5], "y": [2]}
    assert list(read(f'"dose{mark}mg",y\n1,2\n').columns) == [f"dose{mark}mg", "y"]


def test_one_column_of_decimal_commas_is_not_taken_for_row_names(read):
    with pytest.raises(DataError, match="--sep"):
        read("x\n1,5\n2,5\n")
    assert list(read("x\n1,5\n2,5\n", sep=";").x) == [1.5, 2.5]


def test_one_column_and_repeated_names(read):
    assert read("Days since\n1\n2\n").to_dict("list") == {"Days since": [1, 2]}
    assert list(read("x,x\n1,2\n").columns) == ["x", "x"]


@pytest.mark.parametrize("text", ["", "g,x,y\n", "g,x,y\n,,\n"])
def test_no_rows(read, text):
    with pytest.raises(DataError, match="no rows"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1.015;1\n980;2\n", {"thousands": "."}, [1015, 980]),
        ("x;y\n1.015;1\n980;2\n", {"decimal": "."}, [1.015, 980]),
        ("x;y\n1.015;1.5\n980;2\n", {}, [1.015, 980]),
        ("x,y\n1.015,1\n980,2\n", {}, [1.015, 980]),
        ("x;y\n1,015;1,5\n980;2\n", {}, [1.015, 980]),
        ('x,y\n"1,5",1.5\n980,2\n', {}, [1.5, 980]),
        ("x;y\n1\u00a0015,5;1\n2 980;2\n", {"thousands": " "}, [1015.5, 2980]),
        ('x\n"2,700.50"\n"12,34,567"\n', {"thousands": ","}, [2700.5, 1234567]),
        ("x;y\n-999,00;1\n-9,99e2;1\n2,5;2\n", {"na": ["-999"]}, [-1, -1, 2.5]),
    ],
)
def test_marks_in_numbers(read, text, options, expected):
    assert list(read(text, **options).x.fillna(-1)) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x;y\n1.015;1\n980;2\n", {}, "point in '1.015'"),
        ("x\ty\n1.015\t1,5\n980\t2\n", {}, "point in '1.015'"),
        ("x;y\n1,015;1\n980.5;2\n", {}, "comma in '1,015'"),
        ("x;y\n1.015;1\n980;2\n", {"decimal": ","}, "line 2 has '1.015'"),
        ("x;y\n1,015;1\n9,5;2\n", {"thousands": ","}, "line 3 has '9,5'"),
        ("x;y\n1,5;1\nlost;2\n2,5;3\n", {}, "line 3 has 'lost'"),
        ("x,y\n1,5,2\n3,4\n", {}, "Line 2 has 3 fields"),
    ],
)
def test_a_doubtful_number_is_named(read, text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


def test_long_labels_beside_a_gap(read):
    assert list(read(f"g,x\n{2**70},1\n,2\n{2**70 + 1},3\n").g) == [2**70, None, 2**70 + 1]


@pytest.mark.parametrize(
    "rows",
    [
        ['1,a,"', "2,b,c", '3,d,"'],
        ['1,",a', ',",b', "3,c,d"],
        ['",1,a', '",2,b', "c,3,d"],
        ['1,a,"big', "2,b,c", '3,d,5"'],
        ["1,a,b", '2,c,"open', "3,d,e"],
    ],
)
def test_a_stray_quotation_mark_swallows_no_row(read, rows):
    text = "\n".join(["p,q,r", *rows])
    with pytest.raises(DataError, match=r"quotation mark in line [23].*--quotes no"):
        read(text, labels="pqr")
    assert len(read(text, labels="pqr", quotes="no")) == 3
    assert len(read(text, labels="pqr", quotes="yes")) < 3


def test_a_cell_may_hold_lines(read):
    assert list(read('x,note\n1,"Flat 2,\r\nHigh St, Leeds"\n').note) == ["Flat 2,\r\nHigh St, Leeds"]


@pytest.mark.parametrize("text", ["-1", "+1", "-1,5", "-2.5e-3", "-5%", "+44 20 7946", "-", "--", "=", "-inf", "'=A1"])
def test_what_is_no_formula_gains_no_apostrophe(text):
    assert as_csv(pd.DataFrame({"a": [text]})).replace('"', "") == f"a\n{text}\n"


@pytest.mark.parametrize("text", ["=A1", "@SUM(A1)", "+A1", "-1+cmd|x!A0", "-2*3"])
def test_a_formula_gains_one(text):
    assert as_csv(pd.DataFrame({"a": [text]})) == f"a\n'{text}\n"


def test_written_text_is_no_spreadsheet_formula():
    assert as_csv(pd.DataFrame({"=g": ["=1+1", "a"], "x": [-1, 2]})) == "'=g,x\n'=1+1,-1\na,2\n"
