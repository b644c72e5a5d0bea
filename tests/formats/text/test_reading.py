import pickle
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import TextSource, read_corpus
from hpcstruct.formats.text.scanning import decoding as text
from hpcstruct.formats.text.scanning.fields import Lines
from hpcstruct.formats.text.sentences.corpus import MAX_SENTENCE_WORDS, Column
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.text import label_names
from tests.formats.text.input_cases import CLEAN, INPUTS, REFUSED, SAME
from tests.support import corpus_path

TREES = CLEAN["trees"].read_text(encoding="utf-8")
COLUMNS = CLEAN["columns"].read_text(encoding="utf-8")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content.encode())
        return str(tmp_path / "file")

    return save


def content(corpus):
    columns = {name: (c.names, c.ids.tolist()) for name, c in corpus.columns.items()}
    return corpus.format, corpus.offsets.tolist(), columns, corpus.fingerprint()


def treebank(heads):
    rows = (f"{n}\tw\t_\t_\t_\t_\t{head}\tdep\t_\t_\n" for n, head in enumerate(heads, 1))
    return "".join(rows) + "\n"


def copy_in_blocks(path, output):
    source = TextSource(str(path))
    with source.writer(str(output)) as write:
        for block in source.blocks():
            write(block.parse().render({}))


def test_the_clean_treebank():
    corpus = read_corpus(str(CLEAN["trees"]))
    assert corpus.describe() == "4 sentences, 26 words (CoNLL-U)"
    assert corpus.offsets.tolist() == [0, 7, 16, 25, 26]
    assert corpus.columns["form"].values()[:4] == ["The", "café", "does", "n't"]
    assert corpus.columns["form"].values()[22] == "10 000"
    assert corpus.columns["upos"].names[:3] == ["DET", "NOUN", "AUX"]
    assert corpus.heads()[7:16].tolist() == [2, 0, 4, 2, 6, 2, 8, 6, 2]
    assert [corpus.line_of(word) for word in (0, 2, 25)] == [3, 6, 39]


def test_the_clean_column_file():
    corpus = read_corpus(str(CLEAN["columns"]))
    assert corpus.describe() == "3 sentences, 12 words (columns)"
    assert corpus.columns["0"].values()[4:8] == ["#", "12", ".", "#travel"]


def test_fingerprints_never_change_but_follow_the_annotation(saved):
    found = [read_corpus(str(path)).fingerprint()[:8] for path in CLEAN.values()]
    assert found == ["711587c6", "88517878"]  # Checkpoints store these digests.
    for old, new in [("NN", "NNP"), ("\n\n#", "\n#"), ("The DT", "Th eDT")]:
        assert read_corpus(saved(COLUMNS.replace(old, new, 1))).fingerprint()[:8] != found[1]


@pytest.mark.parametrize("chunk_bytes", [40, 1 << 18])
@pytest.mark.parametrize(("name", "encoding"), SAME)
def test_files_saved_otherwise_equal_the_clean_one(monkeypatch, name, encoding, chunk_bytes):
    clean = content(read_corpus(str(CLEAN[name.split("/")[0]])))
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    corpus = read_corpus(str(INPUTS / name), encoding=encoding)
    assert content(corpus) == clean
    assert corpus.render({}) == "".join(text.read_chunks(str(INPUTS / name), encoding))


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.replace("\n", "\r"),
        lambda s: s.replace("\n", "\r\r\n"),
        lambda s: s.replace("\n", " \t\n"),
        lambda s: s.replace("\n", "\n  "),
        lambda s: s.replace("\t", " \t "),
        lambda s: "\n\n" + s.rstrip(),
        lambda s: "# source = a note\n" + s + "# the end of it all\n",
        lambda s: unicodedata.normalize("NFD", s),
    ],
)
@pytest.mark.parametrize("clean", [TREES, COLUMNS, COLUMNS.replace(" ", "\t")], ids=range(3))
def test_more_ways_of_saving(saved, clean, change):
    wanted = content(read_corpus(saved(clean)))
    corpus = read_corpus(saved(change(clean)))
    assert content(corpus) == wanted
    assert corpus.render({}) == change(clean)


@pytest.mark.parametrize("chunk_bytes", [40, 1 << 18])
@pytest.mark.parametrize("name", REFUSED)
def test_refusals_give_file_line_and_cause(monkeypatch, name, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    with pytest.raises(InputError, match=re.escape(f"{INPUTS / name}{REFUSED[name]}")):
        read_corpus(str(INPUTS / name)).heads()


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (TREES.replace("\n\n", "\n"), "line 13: ID 8 expected, 1 found"),
        (TREES.replace("3-4", "3-Apr"), "line 5: the ID is '3-Apr'"),
        (TREES.replace("\t2\tdet", "\t-2\tdet"), "line 3: HEAD is '-2'"),
        (TREES.replace("\t2\tdet", "\t1\tdet"), r"line 3: .* \(words 1 -> 1\)"),
        (TREES.replace("\t_\t", "\t", 1), "line 3: 10 columns expected, 9 found"),
        (re.sub(r"\t[^\t\n]*\n", "\n", TREES), "line 3: 10 columns expected, 9 found"),
        (treebank([*range(2, 501), 1]), r"words 1 -> 2 .* -> \.\.\. -> 1\)"),
        (COLUMNS.replace("The DT", "The"), "line 1: 3 columns expected, 2 found"),
        (COLUMNS.replace("#travel NN", "#travel"), "line 9: 3 columns expected, 2 found"),
        (COLUMNS.replace("rose", "rose up"), "line 3: .* 4 found.* separate columns by tabs"),
        (COLUMNS, "no HEAD column"),
        (COLUMNS.replace(" ", ","), "line 1: the columns are separated by commas"),
        (COLUMNS.replace(" ", ";").replace("\n\n", "\n;;\n"), "separated by semicolons"),
        (re.sub(r"\S+", r'"\g<0>"', COLUMNS).replace(" ", "\t"), "in quotation marks"),
    ],
    ids=range(14),
)
def test_more_refusals(saved, damaged, message):
    with pytest.raises(InputError, match=message):
        read_corpus(saved(damaged)).heads()


@pytest.mark.parametrize(
    ("written", "first_row"),
    [
        ("New York\tB-LOC\nis\tO\n", ["New York", "B-LOC"]),
        ("The DT\tB-NP\nfare NN\tI-NP\n", ["The", "DT", "B-NP"]),
        ("New York\nis\nbig\n", ["New York"]),
        ("# # O\n12 CD O\n", ["#", "#", "O"]),
        ("#\n12\n", ["#"]),
        ("# id = 7\n1 a X O\n2 b Y O\n", ["1", "a", "X", "O"]),
        ("###MEDLINE:95\n\nIL-2\tB-DNA\n", ["IL-2", "B-DNA"]),
        ("10\xa0000 CD\n\u3000 SP\n", ["10\xa0000", "CD"]),
    ],
)
def test_the_layout_of_column_files(saved, written, first_row):
    corpus = read_corpus(saved(written))
    assert [column.values()[0] for column in corpus.columns.values()] == first_row


def test_the_format_is_recognised_or_named(saved):
    spaced = saved(TREES.replace("10 000", "10000").replace("\t", "    "))
    assert read_corpus(spaced).describe() == "4 sentences, 26 words (CoNLL-U)"
    assert len(read_corpus(saved(treebank([0, 1])), "columns").columns) == 10
    with pytest.raises(InputError, match="line 1: 10 columns expected"):
        read_corpus(saved(COLUMNS), "conllx")
    with pytest.raises(InputError, match="must be one of conllu"):
        read_corpus(saved(COLUMNS), "tsv")


@given(st.text("aé# \t\r\n", max_size=30), st.booleans())
@settings(derandomize=True, max_examples=300, deadline=None)
def test_fields_equal_those_of_a_plain_split(written, at_spaces):
    lines = Lines(written, at_spaces)
    found = [[lines.text_of(n, k) for k in range(count)] for n, count in enumerate(lines.counts)]
    rows = [re.split("[ \t]" if at_spaces else "\t", s) for s in re.split("\r?\r?\n|\r", written)]
    assert found == [[field.strip() for field in row if field.strip()] for row in rows]


@given(st.integers(1, 7).flatmap(lambda n: st.lists(st.integers(0, n), min_size=n, max_size=n)))
@settings(derandomize=True, max_examples=200, deadline=None)
def test_heads_pass_exactly_when_every_word_reaches_the_root(heads):
    layout = TextSource(str(CLEAN["trees"])).layout
    corpus = layout.parse("file", [treebank([0]), treebank(heads)], 1)
    reached = {0}
    for _ in heads:
        reached |= {word for word, head in enumerate(heads, 1) if head in reached}
    if len(reached) > len(heads):
        assert corpus.heads().tolist() == [0, *heads]
    else:
        with pytest.raises(InputError, match="sentence 2 has a cycle"):
            corpus.heads()


def test_rendering_changes_only_the_given_columns(saved):
    corpus = read_corpus(saved(TREES.replace("\n", "\r\n")))
    changes = {"head": Column.of_numbers(np.arange(26)), "upos": Column.of(["É"] * 26)}
    rows = [line.split("\t") for line in TREES.split("\n")]
    for number, row in enumerate(row for row in rows if row[0].isdigit()):
        row[3], row[6] = "É", str(number)
    assert corpus.render(changes) == "\r\n".join(map("\t".join, rows))


@pytest.mark.parametrize(
    ("written", "column", "wanted"),
    [
        ("-DOCSTART- O\na   O  \r\n\t\nb\tO", "1", "-DOCSTART- O\na   X  \r\n\t\nb\tY"),
        ("-DOCSTART-\na NN \r\n\nb NN", "2", "-DOCSTART-\na NN X \r\n\nb NN Y"),
        ("a\tNN\nb c\tNN\n", "2", "a\tNN\tX\nb c\tNN\tY\n"),
        ("a\nb\n", "1", "a\tX\nb\tY\n"),
    ],
)
def test_a_label_column_is_replaced_or_appended(saved, written, column, wanted):
    assert read_corpus(saved(written)).render({column: Column.of("XY")}) == wanted


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("chunk_bytes", [1, 100, 3000])
@pytest.mark.parametrize("unit", [TREES, COLUMNS, "-DOCSTART- O\na O\nb O\n"], ids=range(3))
def test_blocks_add_up_to_the_file(saved, monkeypatch, unit, chunk_bytes, line_end):
    written = ("\n\n" + unit * (7000 // len(unit)) + "\n# the last line\n\n").replace(
        "\n", line_end
    )
    whole = read_corpus(path := saved(written))
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    parts = [pickle.loads(pickle.dumps(block)).parse() for block in TextSource(path).blocks()]
    assert len(parts) > 1
    assert all(map(len, parts))
    assert "".join(part.render({}) for part in parts) == written
    starts = [part.line_of(word) for part in parts for word in part.offsets[:-1]]
    assert starts == [whole.line_of(word) for word in whole.offsets[:-1]]


@pytest.mark.parametrize("written", ["", "\n \n", "# text = nothing\n", TREES * 300])
def test_a_file_can_be_written_over_itself(saved, written):
    copy_in_blocks(path := saved(written), path)
    assert text.read_text(path) == written


def test_the_limit_on_sentence_length(saved):
    assert len(read_corpus(saved("a O\n" * MAX_SENTENCE_WORDS))) == 1
    for words in (MAX_SENTENCE_WORDS + 1, 100 * MAX_SENTENCE_WORDS):
        with pytest.raises(InputError, match="line 3: this sentence is longer than the limit"):
            read_corpus(saved("a O\n\n" + "a O\n" * words))


def test_too_many_labels_suggest_the_wrong_column():
    corpus = read_corpus(str(CLEAN["columns"]))
    label_names(Blocks(corpus), lambda _: "2", 5)
    with pytest.raises(InputError, match=r"line 6: column 0 has 12 different labels.*--label"):
        label_names(Blocks(corpus), lambda _: "0", 5)


def test_valid_ud_cases_are_written_back_unchanged(tmp_path):
    paths = list(corpus_path("conllu_cases/valid").glob("*.conllu"))
    assert paths
    for path in paths:
        copy_in_blocks(path, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == path.read_bytes()
        if path.stat().st_size:
            corpus = read_corpus(str(path))
            assert corpus.format == "conllu"
            assert corpus.render(corpus.columns).encode() == path.read_bytes()


def test_invalid_ud_cases_are_read_or_refused_at_a_line():
    paths = list(corpus_path("conllu_cases/invalid").glob("*.conllu"))
    assert paths
    for path in paths:
        try:
            corpus = read_corpus(str(path))
            corpus.heads()
        except InputError as error:
            assert re.match(rf"{re.escape(str(path))}, line \d+: ", str(error))
        else:
            assert corpus.render({}).encode() == path.read_bytes()


@pytest.mark.parametrize("name", ["en_ewt", "cop_scriptorium", "vi_vtb"])
def test_real_treebanks_equal_a_plain_reading(name):
    path = corpus_path(f"{name}/dev.conllu")
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n")]
    words = [row for row in rows if row[0].isdigit()]
    corpus = read_corpus(str(path))
    for place, column in enumerate(corpus.columns.values(), 1):
        assert column.values() == [unicodedata.normalize("NFC", row[place]) for row in words]
    assert corpus.heads().tolist() == [int(row[6]) for row in words]
    assert corpus.offsets[:-1].tolist() == [n for n, row in enumerate(words) if row[0] == "1"]
