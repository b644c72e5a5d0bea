"""Reading, recognising and writing back CRFsuite data."""

from itertools import pairwise

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.corpus import Column
from tests.models.sequences.samples import write

TEXT = (
    "@weight:2.5\n"
    "VER\\:pres\tw=a b\t\tlen:-1.5e1\tt=12\\:30:2\tend:\n"
    "O\tback\\\\:3\tlone\\x\n"
    "\n\n"
    "O\n"
    "NOM\tw=a b\n"
)


def items_of(data):
    names, values = data.attributes.names.values(), data.attributes.all_values().tolist()
    entries = list(zip(names, values, strict=True))
    return [entries[start:end] for start, end in pairwise(data.attributes.starts)]


def test_names_values_escapes_and_weights(tmp_path):
    data = read_corpus(write(tmp_path, "data", TEXT))
    assert data.describe() == "2 sequences, 4 items (CRFsuite data)"
    assert data.offsets.tolist() == [0, 2, 4]
    assert data.importance.tolist() == [2.5, 1]
    assert data.columns["label"].values() == ["VER:pres", "O", "O", "NOM"]
    assert items_of(data) == [
        [("w=a b", 1), ("len", -15), ("t=12:30", 2), ("end", 1)],
        [("back\\", 3), ("lone\\x", 1)],
        [],
        [("w=a b", 1)],
    ]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\t\n"),
        TEXT.replace("\n", " \n"),
        TEXT.replace("VER\\:", "VER:"),
        "\ufeff\n" + TEXT[:-1],
    ],
)
def test_how_it_was_saved_does_not_matter(tmp_path, saved):
    clean, other = (read_corpus(write(tmp_path, "data", text)) for text in (TEXT, saved))
    assert other.fingerprint() == clean.fingerprint()
    changed = read_corpus(write(tmp_path, "data", TEXT.replace("2.5", "2")))
    assert changed.fingerprint() != clean.fingerprint()


def test_only_labels_are_rewritten(tmp_path):
    data = read_corpus(write(tmp_path, "data", TEXT.replace("\n", "\r\n")))
    wanted = TEXT.replace("VER\\:pres", "N").replace("O\t", "a\\:b\t").replace("NOM", "N")
    found = data.render({"label": Column.of(["N", "a:b", "O", "N"])})
    assert found == wanted.replace("\n", "\r\n")


def test_a_file_of_many_blocks(tmp_path):
    data = read_corpus(write(tmp_path, "data", (TEXT + "\n") * 8000))
    assert np.array_equal(data.importance, [2.5, 1] * 8000)
    assert items_of(data)[-4:] == items_of(data)[:4]
    assert data.render(data.columns) == (TEXT + "\n") * 8000


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("B\tw=the\tp=DT\nI\tw=cat\tp=NN\n", "crfsuite"),
        ("B\tw=the\nI\tw=cat\n", "crfsuite"),
        ("B\tx:0.5\ty:1\nI\tx:2\ty:0\n", "crfsuite"),
        ("B\tthe\nI\tcat\tlower\nO\tSat\tupper\tlast\n", "crfsuite"),
        ("the\tDT\tB\ncat\tNN\tI\n", "columns"),
        ("the\tw=1\tp=DT\tB\ncat\tw=2\tp=NN\tI\n", "columns"),
        ("le\tDET:ART\nla\tDET:ART\nest\tVER:pres\n", "columns"),
    ],
)
def test_it_is_told_from_columns(tmp_path, text, format):
    assert read_corpus(write(tmp_path, "data", text)).format == format


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("O\tw=http://x", "the value '//x' in 'w=http://x' is not a finite number"),
        ("O\tx:nan", "the value 'nan'"),
        ("O\tx:1e99", "the value '1e99'"),
        ("O\tx:1,5", "the value '1,5'"),
        ("@weight:heavy", "the weight 'heavy'"),
        ("@weight:-1", "the weight '-1'"),
        ("The DT B-NP", "'The DT B-NP' has spaces but no tab"),
        ("@group:1", "'@group:1' is not a known declaration"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"data, line 8: {cause}"):
        read_corpus(write(tmp_path, "data", TEXT + line + "\nO\tw=z\n"))


def test_a_word_on_each_line_is_not_taken_for_labels(tmp_path):
    with pytest.raises(InputError, match="line 1: no line has an attribute"):
        read_corpus(write(tmp_path, "data", "The\ncat\n\nsat\n"), "crfsuite")
