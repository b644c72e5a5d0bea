"""Word vectors and lexicons as features."""

import gzip

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.sequences.features.lexical import word_classes
from tests.models.sequences.samples import write
from tests.support import call_command, model_weights

WORDS = [f"w{number * 7919 % 1000:03}" for number in range(300)]
LABELS = ["ABC"[number % 3] for number in range(300)]
TRAIN = [[word] for word in WORDS[:210]], [[label] for label in LABELS[:210]]


def vector_lines():
    """Words of one label point in about the same direction."""
    vectors = np.eye(8)[np.arange(300) % 3] + np.random.default_rng(0).normal(0, 0.05, (300, 8))
    return [f"{w} {' '.join(f'{x:.3f}' for x in v)}" for w, v in zip(WORDS, vectors, strict=True)]


def columns(folder, lexicon, *sentences):
    tables = word_classes.read_tables(
        {"normalise": True, "lexicon": write(folder, "lexicon", lexicon)}
    )
    words = [sentence.split() for sentence in sentences]
    offsets = np.cumsum([0, *map(len, words)])
    found = word_classes.columns_of(tables, Column.of([w for each in words for w in each]), offsets)
    return [" ".join(Column(*each).values()) for each in found]


@pytest.mark.parametrize("model", ["chain", "beam-tagger"])
def test_vectors_label_unseen_words_and_the_model_needs_no_file(model, tmp_path):
    path = write(tmp_path, "vectors", "\n".join(vector_lines()))
    unseen = [[word.upper()] for word in WORDS[210:]], [[label] for label in LABELS[210:]]
    job = {"model": model, "train": TRAIN, "progress": "none"}
    assert api.train(**job).score(unseen)["accuracy"] < 60
    api.train(**job, vectors=path, out=tmp_path / "run")
    (tmp_path / "vectors").unlink()
    assert api.load(tmp_path / "run").score(unseen)["accuracy"] > 95
    grown = api.train(warm_start=tmp_path / "run", train=TRAIN, epochs=1, progress="none")
    assert grown.score(unseen)["accuracy"] > 95


def test_every_layout_of_vectors_gives_the_same_table(tmp_path):
    lines = [*vector_lines(), ". . . " + " ".join("1" * 8)]
    glove = write(tmp_path, "glove", "\n".join(lines))
    (tmp_path / "packed").write_bytes(gzip.compress(" \r\n".join(["301 8", *lines]).encode()))
    tabs = write(tmp_path, "tabs", "\n".join(lines).replace(" ", "\t"))
    wide = write(tmp_path, "wide", "\n".join(lines).replace(" ", "  "))
    tables = [
        word_classes.read_tables({"normalise": True, "vectors": path})["vector"]
        for path in (glove, str(tmp_path / "packed"), tabs, wide)
    ]
    assert len(tables[0]["keys"]) == 301
    for table in tables[1:]:
        np.testing.assert_array_equal(table["classes"], tables[0]["classes"])


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("vectors", "a 1 2 3\nb 1 2\n", "line 2: 3 numbers expected after the word, 2 found"),
        ("vectors", "a 1 2\nb 0.5 1.5 2.5\n", "line 2: 2 numbers expected after the word, 3 found"),
        ("vectors", "a 1 2\n\nb 1 nan\n", "line 3: 'nan' is not a finite number"),
        ("vectors", "3 2\na 1 2\n", "it has 1 word, but its first line says 3"),
        ("vectors", "a 1 2\nb 1e-05 1 2\n", "line 2: 2 numbers expected after the word, 3 found"),
        ("vectors", "a 1 2\nb 0 1 2\n", "line 2: 2 numbers expected after the word, 3 found"),
        ("vectors", "a 1 nan 2 3\n", "line 1: 'nan' is not a finite number"),
        ("lexicon", "New York,L\nAnn,P\n", "line 1: every line has a comma or a semicolon"),
        ("lexicon", "LOC New York\nPER Ann\n", "every line starts with a word in capitals"),
        ("lexicon", "New York LOC\nAnn PER\n", "every line ends with a word in capitals"),
        ("vectors", "", "a word has 0 numbers"),
        ("lexicon", "a\tX\nb\tX\nc\n", "line 3: 2 columns expected, 1 found"),
        ("lexicon", "# Nothing\n", "there are no entries"),
        ("lexicon", "a " * 30, "line 1: .* has over 20 words"),
    ],
)
def test_a_bad_line_is_named(tmp_path, key, text, message):
    with pytest.raises(InputError, match=message):
        word_classes.read_tables({"normalise": True, key: write(tmp_path, "file", text)})


def test_the_longest_phrase_wins_however_it_is_tokenised_or_cased(tmp_path):
    lexicon = "New York\tL\nNew York Times\tO\nYork\tL\nYork\tP\nParis, Texas\tL\nIran\tL\n"
    found = columns(tmp_path, lexicon, "NEW YORK new york times", "Paris , Texas I ran New", "York")
    assert found == ["B-L E-L B-O I-O E-O B-L I-L E-L none none none L|P"]
    assert columns(tmp_path, "Rome\nNew York\n", "Rome New York a") == ["yes B-yes E-yes none"]


def test_a_phrase_without_spaces_may_be_several_words(tmp_path):
    found = columns(tmp_path, "Coca-Cola\n北京大学\n", "Coca - Cola 北京 大学")
    assert found == ["B-yes I-yes E-yes B-yes E-yes"]


@pytest.mark.parametrize(
    "lexicon", ['"New York"\t"L"\n"Ann"\t"P"\n', "L\tNew York\nL\tRome\nP\tAnn\nP\tBo\n"]
)
def test_fields_may_be_quoted_and_the_class_may_come_first(tmp_path, lexicon):
    assert columns(tmp_path, lexicon, "Ann New York") == ["P B-L E-L"]


@pytest.mark.parametrize("gap", "\t ")
def test_brown_clusters_come_with_their_prefixes(tmp_path, gap):
    lexicon = "0010110 dog 9\n0010111 cat 7\n11 Dog 2\n".replace(" ", gap)
    whole, four, *_ = columns(tmp_path, lexicon, "dog CAT Dog")
    assert (whole, four) == ("0010110 0010111 11", "0010 0010 11")


def test_templates_name_the_tables_in_memory_and_in_an_encoded_corpus(tmp_path):
    rows = "".join(f"{word} {label}\n\n" for word, label in zip(WORDS, LABELS, strict=True))
    job = "--model", "chain", "--train", write(tmp_path, "train", rows), "--epochs", 1
    job += "--template", write(tmp_path, "template", "U:%lexicon2[0,0]\nUv:%vector32[0,0]")
    job += "--vectors", write(tmp_path, "vectors", "\n".join(vector_lines())), "--lexicon"
    job += write(tmp_path, "first", WORDS[0]), write(tmp_path, "second", f"{WORDS[1]}\tQ")
    call_command("train", *job, "--out", tmp_path / "a")
    call_command("train", *job, "--out", tmp_path / "b", "--encoded", tmp_path / "encoded")
    np.testing.assert_array_equal(model_weights(tmp_path / "a"), model_weights(tmp_path / "b"))
    names = {name for name, _, _ in api.load(tmp_path / "a").named_weights()}
    assert {"U:Q", "Uv:0", "Ulexicon1[0,0]=yes"} <= names
    assert not any("vector64" in name for name in names)
    write(tmp_path, "first", WORDS[2])
    with pytest.raises(InputError, match="the data of --lexicon has changed"):
        call_command("train", *job, "--out", tmp_path / "a")
