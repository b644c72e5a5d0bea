import json
import random
import re
from collections import Counter

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.scoring.details import break_down
from hpcstruct.scoring.evaluation import LabelPair
from hpcstruct.scoring.labels import count_chunks
from tests.formats.text.input_cases import CLEAN
from tests.support import call_command


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(gold, predicted, *flags):
        for name, text in (("gold", gold), ("predicted", predicted)):
            rows = text if "\n" in text else "".join(f"w {tag}\n" for tag in text.split())
            (tmp_path / name).write_text(rows, encoding="utf-8")
        assert call_command("evaluate", tmp_path / "gold", tmp_path / "predicted", *flags) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in flags else printed

    return run


def test_labels_and_confusions_equal_a_plain_count(evaluate):
    rng = random.Random(0)
    gold, predicted = rng.choices("abcde", [9, 5, 3, 2, 1], k=500), rng.choices("bcdef", k=500)
    found = evaluate(" ".join(gold), " ".join(predicted), "--json", "--details")
    pairs = Counter(zip(gold, predicted, strict=True))
    assert list(found) == ["accuracy", "labels", "confusions"]
    assert list(found["labels"]) == list("abcdef")
    for name, row in found["labels"].items():
        counts = gold.count(name), predicted.count(name), pairs[name, name]
        assert (row["gold"], row["predicted"], row["right"]) == counts
        recall, precision = (100 * counts[2] / (count or 1) for count in counts[:2])
        f1 = 2 * precision * recall / (precision + recall or 1)
        assert [row["precision"], row["recall"], row["f1"]] == pytest.approx(
            [precision, recall, f1]
        )
    errors = sorted((count for (a, b), count in pairs.items() if a != b), reverse=True)
    assert [row["count"] for row in found["confusions"]] == errors[:10]
    assert all(pairs[row["gold"], row["predicted"]] == row["count"] for row in found["confusions"])


@pytest.mark.parametrize(
    ("positions", "chunk"), [("BI", r"B-(.)(I-\1)*"), ("BIES", r"S-.|B-(.)(I-\1)*E-\1")]
)
def test_strict_chunks_are_those_of_the_schemes_grammar(positions, chunk):
    rng = random.Random(0)
    tags = ["O"] + [f"{position}-{kind}" for position in positions for kind in "xy"]
    gold = rng.choices(tags, k=4000)
    predicted = [tag if rng.random() < 0.8 else rng.choice(tags) for tag in gold]
    wanted, found = (
        {
            (start, match.span(), match[0][2])
            for start in range(0, 4000, 8)
            for match in re.finditer(chunk, "".join(f"{tag:3}" for tag in each[start : start + 8]))
        }
        for each in (gold, predicted)
    )
    types, counts = count_chunks(Column.of(gold), Column.of(predicted), np.arange(0, 4001, 8), True)
    for kind in "xy":
        plain = [sum(each[2] == kind for each in some) for some in (wanted, found, wanted & found)]
        assert counts[:, types.index(kind)].tolist() == plain


def test_strict_adds_a_score_and_changes_the_chunk_table(evaluate):
    files = "B-X I-X O B-Y", "I-X I-X O B-Y"
    assert evaluate(*files, "--json", "--strict") == {
        "accuracy": 75,
        "f1": 100,
        "strict_f1": 200 / 3,
    }
    assert evaluate(*files, "--json", "--details")["chunks"]["X"]["right"] == 1
    printed = re.sub(" +", " ", evaluate(*files, "--details", "--strict"))
    assert "\nX 0.00 0.00 0.00 1 0 0\nY 100.00 100.00 100.00 1 1 1\n" in printed
    assert "\nB-X -> I-X 1\n" in printed
    assert "leaves out 1 ill-formed gold chunk" in evaluate(*reversed(files), "--strict")


@pytest.mark.parametrize(
    ("gold", "message"), [("I-X O I-X B-X", "IOB1"), ("N V", "not chunk tags")]
)
def test_strict_refuses_tags_that_it_would_misjudge(evaluate, gold, message):
    with pytest.raises(InputError, match=message):
        evaluate(gold, gold, "--strict")


def test_relations_add_up_to_las(evaluate):
    gold = CLEAN["trees"].read_text(encoding="utf-8")
    predicted = gold.replace("\t2\tdet", "\t3\tdet", 1).replace("\tpunct\t", "\tdep:x\t", 2)
    found = evaluate(gold, predicted, "--json", "--details")
    assert sum(row["right"] for row in found["relations"].values()) == 23
    assert found["las"] == 100 * 23 / 26
    assert found["relation_confusions"] == [{"gold": "punct", "predicted": "dep", "count": 2}]


def test_numbered_sites_keep_their_numbers():
    tables = break_down(LabelPair.of_numbers(np.array([0, 255, 255]), np.array([7, 255, 0])), None)
    assert {name: row["recall"] for name, row in tables["labels"].items()} == {
        "255": 50,
        "0": 0,
        "7": 0,
    }


def test_control_characters_in_labels_are_shown_escaped(evaluate):
    printed = evaluate("a\x1bb c", "c c", "--details")
    assert "'a\\x1bb' -> c" in printed
    assert "\x1b" not in printed
