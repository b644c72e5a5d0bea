"""Corpora as people publish them, through `train`, `predict` and `evaluate`."""

import json
import re

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import TextSource, read_corpus
from hpcstruct.formats.text.scanning import decoding
from hpcstruct.formats.text.sentences.corpus import Column
from tests.support import ROOT, call_command

PUBLISHED = ROOT / "tests/inputs/published"


def text_of(name):
    return (PUBLISHED / name).read_text(encoding="utf-8")


PLAIN = text_of("plain.txt")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


@pytest.fixture
def predicted(tmp_path, saved):
    """Run the command on a text, with a model that went through a file."""

    def predict(model, text, encoding="utf-8"):
        model.save(tmp_path / "model.h5")
        given = saved(text, "given", encoding)
        call_command("predict", tmp_path / "model.h5", given, "-o", tmp_path / "predicted")
        return (tmp_path / "predicted").read_bytes().decode()

    return predict


def trained(path, **settings):
    return api.train(
        train=PUBLISHED / path, model="chain", learner="perceptron", epochs=8, **settings
    )


def rows_of(corpus):
    return list(zip(*(column.values() for column in corpus.columns.values()), strict=True))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("numbered.txt", {}),
        ("hash-tab-comment.tsv", {"label": "2", "input_columns": "1"}),
        ("tokens.jsonl", {}),
        ("ner-in-misc.conllu", {"label": "MISC:Name"}),
    ],
)
def test_other_layouts_train_to_the_plain_weights_and_are_written_back(name, settings, predicted):
    model = trained(name, **settings)
    assert np.array_equal(model.weights, trained("plain.txt").weights)
    assert predicted(model, re.sub(r"[BI]-(PER|LOC)", "O", text_of(name))) == text_of(name)


def test_a_counting_column_is_named_and_may_be_absent_later(predicted, saved):
    model = trained("numbered.txt")
    assert "column 0 counts the words" in repr(model)
    assert predicted(model, PLAIN.replace("B-PER", "O")) == PLAIN
    numbered = text_of("numbered.txt")
    assert predicted(model, re.sub(r"\t\S+\n", "\n", numbered)) == numbered
    with_template = trained("numbered.txt", template=saved("U:%x[0,1]\n"))
    assert "U:Mira" in {name for name, _, _ in with_template.named_weights()}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a\t\tx\tO\nb\ty\t\tO\n", [("a", "", "x", "O"), ("b", "y", "", "O")]),
        ("a b\t\tO\r\nc\ty\tO\t\r\n", [("a b", "", "O"), ("c", "y", "O")]),
        ("a\tO\t\nb\tO\tx\n\n#\tO\t", [("a", "O", ""), ("b", "O", "x"), ("#", "O", "")]),
        ("a\tO\n \tO\nb\tO\n", [("a", "O"), (" ", "O"), ("b", "O")]),
        ("a\t\tO\nlong word\tO\n", [("a", "O"), ("long word", "O")]),
        ("a\tO\nb O\t\n", [("a", "O"), ("b", "O")]),
        ("a\t\tO\nb\t\tO\n", [("a", "O"), ("b", "O")]),
        ("a\t\tlong-tag\tO\nlongword\tN\t\tO\n", [("a", "long-tag", "O"), ("longword", "N", "O")]),
        ("#\tsource\tdate\n1\ta\tO\n2\t#\tO\n", [("1", "a", "O"), ("2", "#", "O")]),
        ("#\tsource\tdate\n#\tO\na\tO\n", [("#", "O"), ("a", "O")]),
    ],
)
def test_cells_and_comments(saved, text, rows):
    corpus = read_corpus(saved(text))
    assert rows_of(corpus) == rows
    assert corpus.render(corpus.columns) == text


def test_empty_cells_far_into_a_file_keep_their_places(saved, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 64)
    corpus = read_corpus(saved("a\tx\tO\nb\ty\tO\n\n" * 100 + "c\t\tO\n \tx\tO\n"))
    assert rows_of(corpus)[-2:] == [("c", "", "O"), (" ", "x", "O")]


def test_a_model_remembers_a_column_that_a_later_file_leaves_empty(predicted):
    model = trained("empty-cell-shift.tsv")
    assert predicted(model, "Mira\t\tname\tO\n") == "Mira\t\tname\tB-PER\n"
    assert predicted(model, "sails\tverb\t\n") == "sails\tverb\t\tO\n"


def test_a_model_remembers_its_format_and_encoding(predicted, saved):
    text = "".join(f"{n}\tcafé{n}" + "\t_" * 7 + f"\t{'XY'[n % 2]}\n" for n in (1, 2, 3))
    model = trained(saved(text, encoding="cp1252"), format="columns", encoding="cp1252")
    assert predicted(model, text, "cp1252") == predicted(model, text) == text


def test_one_key_is_written_in_its_place_and_the_others_are_kept(saved):
    feats = ["Animacy=Hum|Number=Sing", "Case=Nom|Number=Sing", "Case=Nom", "_"]
    row = "{}\tw\t_\tX\t_\t{}\t0\troot\t_\t_\n".format
    corpus = read_corpus(saved("".join(map(row, range(1, 5), feats))))
    name = corpus.column_named("FEATS:case", "")
    assert corpus.columns[name].values() == ["_", "Nom", "Nom", "_"]
    written = read_corpus(saved(corpus.render({name: Column.of(["Acc", "Dat", "_", "Gen"])})))
    wanted = ["Animacy=Hum|Case=Acc|Number=Sing", "Case=Dat|Number=Sing", "_", "Case=Gen"]
    assert written.columns["feats"].values() == wanted
    with pytest.raises(InputError, match="both the label and an input"):
        trained("ner-in-misc.conllu", label="misc:name", input_columns="form,misc")


def test_conllu_plus_is_read_by_its_declared_columns(predicted, saved):
    text = text_of("eleven.cupt").replace("\t0\troot\t_\t_\t*", "\t0\troot\t_\t_\t1:VID")
    model = trained(saved(text), label="PARSEME:MWE")
    assert predicted(model, text.replace("1:VID", "_")) == text
    with pytest.raises(InputError, match="no column PARSEME:MWE to write"):
        predicted(model, text_of("ner-in-misc.conllu"))
    fewer = "# global.columns = ID FORM NE\n1-2\tdu\t_\n1\tde\tO\n2\t \tB-X\n"
    assert rows_of(read_corpus(saved(fewer))) == [("de", "O"), (" ", "B-X")]
    assert trained(saved("# global.columns = NE FORM\nO\ta\nX\tb\n"), label="ne").labels == [*"OX"]


def test_json_lines_keep_their_other_keys_and_numbered_labels(predicted, saved, monkeypatch):
    records = [
        {"id": 1, "tokens": ["é", "a\nb"], "ner_tags": [3, 0], "pos_tags": [1, 2], "x": {"y": []}},
        {"id": 2, "tokens": [], "ner_tags": [], "pos_tags": []},
        {"id": 3, "tokens": ["a\nb"], "ner_tags": [0], "pos_tags": [2], "spans": ["one"]},
    ]
    path = saved("".join(json.dumps(each) + "\r\n" for each in records))
    model = trained(path)
    bare = [each | {"ner_tags": None} if each["tokens"] else each for each in records]
    found = predicted(model, "\n".join(map(json.dumps, bare)))
    assert list(map(json.loads, found.splitlines())) == records
    assert api.evaluate(path, saved(found, "found")) == {"accuracy": 100}
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 300)
    blocks = list(TextSource(saved(text_of("tokens.jsonl") * 9)).blocks())
    assert len(blocks) > 3
    assert [line for b in blocks for line in map(b.parse().line_of, b.parse().offsets[:-1])] == [
        *range(1, 37)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of("pipe-sentence.iob"), r"line 1: .*'Mira\|X\|B-PER Tolk.*layouts.*JSON Lines"),
        (text_of("sentence-column.tsv"), r"line 1: .*'Sentence #\\tWord.*layouts"),
        (text_of("xmc-header.svm"), r"line 1: .*svmlight.*'3 4 2'.*layouts"),
        ('{"text": "Hi"}\n', "line 1: there is no list 'tokens'.*layouts"),
        ('[{"tokens": ["a"], "tags": ["O"]}]', "line 1: the line is not a JSON object"),
        (text_of("tokens.jsonl").replace('"O", "O", "O", ', ""), "line 2: .*2 values for 5 words"),
    ],
    ids=range(6),
)
def test_refusals(saved, text, message):
    with pytest.raises(InputError, match=message):
        trained(saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of("space-after.txt"), "column 1 has chunk tags.*--label 1"),
        (re.sub(r"(.+)\t(.+)", r"\2\t\1", PLAIN), "column 0 has chunk tags.*--label 0"),
        (text_of("real-valued-columns.txt"), "columns 1, 2, 3, 4 hold real numbers.*CRFsuite"),
        (text_of("stray-i.txt"), "line 14: 'I-PER' opens a sentence.*--tag-scheme bio"),
        (text_of("one-bare-tag.txt"), "line 18: the label 'LOC' .* no chunk F1"),
        (text_of("zero-outside.txt"), "line 3: the label '0' .* no chunk F1"),
        (text_of("io.txt"), "line 1: the label 'PER' .* no chunk F1"),
        (text_of("field-labels.txt"), "line 2: the label '<given>' .* no chunk F1"),
        (PLAIN.replace("\n\n", "\n") * 30, "660 words are read as one sentence"),
        (PLAIN, r"\A\Z"),
    ],
    ids=range(10),
)
def test_what_training_says(saved, caplog, text, message):
    trained(saved(text), dev=saved(text))
    said = [each for each in caplog.messages if "is trained on too" not in each]
    assert re.search(message, "\n".join(said))
    assert len(set(caplog.messages)) == len(caplog.messages)
