"""Tables and svmlight files, however they were saved."""

import gzip

import numpy as np
import pytest

from hpcstruct.api import select_features
from hpcstruct.core.errors import InputError
from tests.selection.samples import assert_greedy, read_back, report
from tests.support import corpus_path

VALUES = [[1.5, -2], [1234.25, 0.5], [3, 7]]
NAMED = {
    "clean": "a,b\n1.5,-2\n1234.25,0.5\n3,7\n",
    "tabs": "a\tb\n1.5\t-2\n1234.25\t.5\n3\t7",
    "spaces": "  a   b\n1.5  -2\n1234.25 5e-1\n  3 +7 \n",
    "spaces and decimal commas": "a b\n1,5 -2\n1234,25 0,5\n3,0 7\n",
    "accounting": "a,b\n1.5,(2)\n1234.25,0.5\n3,7\n",
    "savetxt": "# a b\n1.5 -2\n1234.25 0.5\n3 7\n",
    "spreadsheet": "\ufeffMy data;\r\n;\r\na;b\r\n1,5;-2\r\n1234,25;0,5\r\n3;7\r\n;\r\n",
    "hint": "sep=;\na;b\n1.5;-2\n1234.25;0.5\n3;7\n",
    "title with a year": "Results, 2024 survey\n\na,b\n1.5,-2\n1234.25,0.5\n3,7\n",
    "quoted decimal commas": '"a","b"\n"1,5","-2"\n"1234,25","0,5"\n"3","7"\n',
    "thousands": 'a,b\n1.5,\u22122\n"1,234.25",0.5\n3,7\n',
    "european thousands": "a;b\n1,5;-2\n1.234,25;0,5\n3;7\n",
    "spaced thousands": "a;b\n1,5;-2\n1\xa0234,25;0,5\n3;7\n",
    "empty columns": ",a,b,,\n,1.5,-2,,\n,1234.25,0.5,,\n,3,7,,\n",
    "pandas": ",a,b\n0,1.5,-2\n1,1234.25,0.5\n2,3,7\n",
    "R": '"a" "b"\n"r1" 1.5 -2\n"r2" 1234.25 0.5\n"r3" 3 7\n',
    "labels": 'a,kind,b\n1.5,"x,\ny",-2\n1234.25,z,0.5\n3,z,7\n',
    "units": "name,a,b\n,-,-\nx,1.5,-2\ny,1234.25,0.5\nz,3,7\n",
    "joined": "a,b\n1.5,-2\n\n# more\na,b\n1234.25,0.5\n3,7\n",
}
PAIRS = {
    "labelled": "+1 1:1.5 2:-2\n-1 1:1234.25 2:.5\n1 1:3 2:7\n",
    "no labels": "1:1.5 2:-2 \r\n1:1234.25 2:0.5 \r\n1:3 2:7\r\n\r\n",
    "from zero": "1 0:1.5 1:-2\n1 0:1234.25 1:0.5\n1 0:3 1:7\n",
    "trimmings": "# by hand\n1,2 qid:4 2:-2\t1:1.5 # 9:9\n\n0 qid:4 1:1234.25 2:5e-1\n3 1:3 2:7",
}


def write(folder, content):
    path = folder / "matrix.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name", NAMED | PAIRS)
def test_a_file_reads_like_a_clean_one(tmp_path, name):
    matrix, names = read_back(write(tmp_path, (NAMED | PAIRS)[name]))
    assert matrix.tolist() == VALUES
    assert names == (["a", "b"] if name in NAMED else None)


def test_packing_and_encodings(tmp_path):
    text = NAMED["tabs"].replace("a", "é")
    for content in text.encode("utf-16"), gzip.compress(text.encode()):
        assert read_back(write(tmp_path, content))[1] == ["é", "b"]
    assert read_back(write(tmp_path, text.encode("cp1252")), "--encoding", "cp1252")[1][0] == "é"


@pytest.mark.parametrize(
    ("text", "flags", "values", "names"),
    [
        ("1,2\n3,5\n", [], [[1, 2], [3, 5]], None),
        ("Title\n1,2,0\n3,5,0\n0,0,1\n", [], [[1, 2, 0], [3, 5, 0], [0, 0, 1]], None),
        ("x\n1\n2.5\n", [], [[1], [2.5]], ["x"]),
        ("400,410\n1,2\n3,5\n", ["--header"], [[1, 2], [3, 5]], ["400", "410"]),
        (",400,410\nx,1,2\ny,3,5\n", [], [[1, 2], [3, 5]], ["400", "410"]),
        ("a,b\nTRUE,2\nFALSE,5\n", ["--no-header"], [[1, 2], [0, 5]], None),
        ("1,234;2\n3;5\n", [], [[1.234, 2], [3, 5]], None),
        ("1.234;2\n3;5\n", ["--decimal", "comma"], [[1234, 2], [3, 5]], None),
        ("1.234;2\n3;5\n", ["--decimal", "point"], [[1.234, 2], [3, 5]], None),
        ("1:1\n\n2:3\n", [], [[1, 0], [0, 0], [0, 3]], None),
        ("1 1:1\n-1\n1 3:3\n", [], [[1, 0, 0], [0, 0, 0], [0, 0, 3]], None),
    ],
)
def test_headers_marks_and_empty_rows(tmp_path, text, flags, values, names):
    matrix, found = read_back(write(tmp_path, text), *flags)
    assert (matrix.tolist(), found) == (values, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n", "no numbers"),
        ("a,b\n1,2\n3,NaN\n", r"line 3: cell 2 \('b'\) is 'NaN', not a finite.*row 1, column 1"),
        ("a,b\nNA,inf\n1,2\n", "line 2: cell 1 .* is 'NA'"),
        ("a,b\n1,NaN\n2,NaN\n", "line 2: cell 2 .* is 'NaN'"),
        ("1,2\n3,1e999\n", "line 2: cell 2 is '1e999', not a finite"),
        ("1,2\n3,\n5,6\n", "line 2: cell 2 is empty"),
        ("1,x,3\n1,2,3\n4,5,6\n", "line 1: cell 2 is 'x', not a number"),
        ("a,b\n1,x\n1,2\n4,5\n", "line 2: cell 2 .* is 'x', not a number"),
        ("a,b\n1,12%\n2,15%\n", "line 2: .*per cent"),
        ("1,2,3\n4,5\n6,7,8\n", "line 2: the line has 2 cells, but other rows have 3"),
        ("1,2\n4,5,6\n7,8\n", "line 2: the line has 3 cells"),
        ("a,b\n1,2\n3,4\nSource: a survey\n", "line 4: .*notes below the table"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1: .*as if commas also marked decimals"),
        ("a,b,c\n1,5\n3,5\n", "line 1: the header has 3 cells, but the rows have 2"),
        ("1.234;2\n3;5\n", "line 1: .*--decimal"),
        ('"1,234",2\n3,5\n', "line 1: .*--decimal"),
        ("1,5;2\n3.5;5\n", "line 2: .*decimal mark is ','"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
        ("1 1:2\n1 2:nan\n", "line 2: '2:nan' is not finite .row 1"),
        ("1 1:2\n1 2:1,5\n", "line 2: '2:1,5' has a value that is not a number"),
        ("1 1:2\n1 2:1 1:3 2:4\n", "line 2: '2:4' repeats"),
        ("1 1:2\n1 2:1 7\n", "line 2: '7' is not INDEX:VALUE"),
        ("1 1:2\n1 1:1 -2:1\n", "line 2: '-2:1' is not INDEX:VALUE"),
        ("1 1:2\n1 99999999999:1\n", "line 2: .* too large an index"),
        ("1 1:2\n1 2000000000:1\n", "counting 2,000,000,001 columns"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        report(write(tmp_path, text), 1, "--memory", "1G")


def test_a_decimal_comma_and_a_fault_may_come_late(tmp_path):
    text = "1;2\n" * 9000 + "0,5;7\n"
    assert read_back(write(tmp_path, text), "--memory", "1M")[0][-1].tolist() == [0.5, 7]
    with pytest.raises(InputError, match=r"line 9002: .*row 9001, column 1"):
        report(write(tmp_path, text + "1;x\n"), 1, "--memory", "1M")


def test_columns_of_text_are_left_out_with_a_warning(tmp_path, capsys):
    report(write(tmp_path, NAMED["labels"]), 1)
    assert "left out, and not counted as columns: cell 2 ('kind')" in capsys.readouterr().err


def test_dexter(tmp_path):
    path = corpus_path("matrices/dexter/dexter_train.txt")
    found = report(path, 100, "--reduced", tmp_path / "x.npy")
    rows = [
        dict(pair.split(":") for pair in line.split()) for line in path.read_text().splitlines()
    ]
    matrix = np.zeros((len(rows), 20_000))
    for row, pairs in zip(matrix, rows, strict=True):
        row[[int(index) - 1 for index in pairs]] = list(map(float, pairs.values()))
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), matrix[:, found["columns"]])
    assert_greedy(matrix, found["columns"], found["residual_norms"])


def test_the_function_takes_the_flags_that_its_errors_name(tmp_path):
    path = tmp_path / "table.tsv"
    path.write_text("400\t410\n1,250\t0\n0\t2\n")
    with pytest.raises(InputError, match="Add `decimal` point or `decimal` comma"):
        select_features(path, 2)
    for decimal, names in (("comma", ["410", "400"]), ("point", ["400", "410"])):
        assert select_features(path, 2, decimal=decimal, header=True).names == names
