"""`evaluate` on files as people publish them, its list of errors, and chunk F1 against seqeval."""

import json
import random
import re

import pytest
from seqeval.metrics import f1_score
from seqeval.scheme import BILOU, IOB2, IOBES

from tests.formats.text.test_published import PLAIN, text_of
from tests.support import call_command


@pytest.fixture
def evaluated(tmp_path, capsys):
    def evaluate(gold, predicted, *flags):
        for name, text in ("gold", gold), ("predicted", predicted):
            (tmp_path / name).write_text(text, encoding="utf-8")
        call_command("evaluate", tmp_path / "gold", tmp_path / "predicted", *flags)
        printed = capsys.readouterr()
        return (json.loads(printed.out), printed.err) if "--json" in flags else printed.out

    return evaluate


@pytest.mark.parametrize(("positions", "scheme"), [("BI", IOB2), ("BIES", IOBES), ("BILU", BILOU)])
def test_f1_equals_seqevals(evaluated, positions, scheme):
    rng = random.Random(0)
    tags = ["O", *(f"{position}-{kind}" for position in positions for kind in ("X", "a-b"))]

    def chunk():
        kind, length = rng.choice(["X", "a-b"]), rng.randint(1, 3)
        marks = "B" + "I" * (length - 1)
        if len(positions) == 4:
            marks = marks[:-1] + positions[2] if length > 1 else positions[3]
        return rng.choice([["O"], [f"{mark}-{kind}" for mark in marks]])

    gold = [[tag for _ in range(rng.randint(1, 5)) for tag in chunk()] for _ in range(300)]
    found = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in gold]
    texts = ["\n".join("".join(f"w {t}\n" for t in row) for row in each) for each in (gold, found)]
    scores, _ = evaluated(*texts, "--json", "--strict")
    strict = f1_score(gold, found, mode="strict", scheme=scheme)
    assert scores["strict_f1"] == pytest.approx(100 * strict)
    if scheme is not BILOU:  # The default mode of seqeval does not know L and U.
        assert scores["f1"] == pytest.approx(100 * f1_score(gold, found))


def labels_first(text):
    return re.sub(r"(.+)\t(.+)", r"\2\t\1", text)


@pytest.mark.parametrize(
    ("gold", "predicted", "column", "f1"),
    [
        (text_of("two-layers.txt"), text_of("two-layers.pred"), "1", 0),
        (labels_first(PLAIN), labels_first(PLAIN.replace("B-PER", "O")), "0", 800 / 12),
        (m := text_of("ner-in-misc.conllu"), m.replace("B-PER", "O"), "misc:name", 800 / 12),
    ],
    ids=range(3),
)
def test_the_only_column_that_differs_is_scored(evaluated, gold, predicted, column, f1):
    scores, notes = evaluated(gold, predicted, "--json")
    assert scores["f1"] == pytest.approx(f1)
    assert f"column {column}, the only one that differs, is scored" in notes


def test_other_words_are_not_taken_for_predictions(evaluated):
    numbered = text_of("numbered.txt")
    with pytest.raises(Exception, match="the word is 'Myra', but 'Mira'"):
        evaluated(numbered, numbered.replace("Mira", "Myra"))


@pytest.mark.parametrize(
    ("name", "f1", "note"),
    [
        ("one-bare-tag.txt", None, "line 18: the label 'LOC' is not a chunk tag"),
        ("io.txt", None, "line 1: the label 'PER' is not a chunk tag"),
        ("field-labels.txt", None, "line 2: the label '<given>' .* write B-<given> and I-<given>"),
        ("zero-outside.txt", 100, "line 3: the label '0' is read as O"),
    ],
)
def test_f1_never_vanishes_unexplained(evaluated, name, f1, note):
    scores, notes = evaluated(text_of(name), text_of(name), "--json")
    assert scores.get("f1") == f1
    assert re.search(note, notes)


def test_wrong_chunks_are_listed_with_their_sentences_and_lines(evaluated):
    predicted = PLAIN.replace("Tolk\tI-PER", "Tolk\tO").replace("Jon\tB-PER", "Jon\tB-LOC")
    assert evaluated(PLAIN, predicted, "--errors").split("\n\n")[1:] == [
        "sentence 1: Mira Tolk visited Port Avel .\n"
        "  line 1: 'Mira': gold no such chunk, predicted PER\n"
        "  line 1: 'Mira Tolk': gold PER, predicted no such chunk",
        "sentence 3: Jon sails to Norby today .\n  line 14: 'Jon': gold PER, predicted LOC\n",
    ]


def test_wrong_words_and_arcs_are_listed(evaluated):
    gold = text_of("ner-in-misc.conllu")
    predicted = gold.replace("ferry\tX", "ferry\tY").replace("4\tdep", "1\tobj", 1)
    errors = evaluated(gold, predicted, "--errors", "--json")[0]["errors"]
    assert [(e["kind"], e["line"], e["words"], e["gold"], e["predicted"]) for e in errors] == [
        ("arc", 6, "Avel", "4:dep", "1:obj"),
        ("label", 11, "ferry", "X", "Y"),
    ]
