import random

import numpy as np
import pytest

from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.scoring.evaluation import LabelPair
from hpcstruct.scoring.labels import label_ratios, total_scores
from hpcstruct.scoring.tallies import scores_of


def scores(gold, predicted):
    """Each is a text with a space between tags and a bar between sentences."""
    offsets = np.cumsum([0, *(len(sentence.split()) for sentence in gold.split("|"))])
    columns = [Column.of(text.replace("|", " ").split()) for text in (gold, predicted)]
    found = scores_of(LabelPair.of_same_words(*columns, offsets).tallies())
    in_training = total_scores([label_ratios(*columns, offsets)])
    assert found.items() <= in_training.items()
    return found


def plain_chunks(text):
    """Walks the tags as conlleval does, with a sentence end as an O."""
    found, start, last, last_type = set(), None, "O", ""
    for place, tag in enumerate([*text.replace("|", " O ").split(), "O"]):
        position, _, kind = tag.partition("-")
        if start is not None and (position in "BO" or last == "E" or kind != last_type):
            found.add((start, place, last_type))
            start = None
        if start is None and position != "O":
            start = place
        last, last_type = position, kind
    return found


def test_f1_equals_a_plain_walk_over_random_tags():
    tags = ["O", "B-NP", "I-NP", "E-NP", "B-a-b", "I-a-b", "I-a-c"]
    rng = random.Random(0)
    for _ in range(300):
        lengths = [rng.randint(1, 6) for _ in range(4)]
        gold = "|".join(" ".join(rng.choices(tags, k=length)) for length in lengths)
        predicted = "|".join(
            " ".join(tag if rng.random() < 0.8 else rng.choice(tags) for tag in sentence.split())
            for sentence in gold.split("|")
        )
        wanted, found = plain_chunks(gold), plain_chunks(predicted)
        f1 = 200 * len(wanted & found) / (len(wanted) + len(found))
        assert scores(gold, predicted)["f1"] == pytest.approx(f1)


@pytest.mark.parametrize(
    ("gold", "predicted", "accuracy", "f1"),
    [
        ("B-X I-X O B-Y", "I-X I-X O I-Y", 50, 100),
        ("B-X I-X|B-X I-X", "B-X I-X|I-X I-X", 75, 100),
        ("B-X I-X B-X O", "B-X I-X I-X O", 75, 0),
        ("B-X I-X O B-Y", "B-X I-X O O", 75, 200 / 3),
        ("S-X S-X B-X E-X", "B-X E-X B-X E-X", 50, 40),
        ("U-X B-X L-X U-X", "S-X B-X E-X B-X", 25, 100),
        ("B M E S", "B E S S", 50, 40),
        ("B-X O", "O O", 50, 0),
        ("B-X O", "_ NOUN", 0, 0),
        ("O O", "O B-X", 50, None),
        ("NOUN B-X", "NOUN B-X", 100, None),
        ("S-X L", "S-X L", 100, None),
        ("S L M", "S L L", 200 / 3, None),
    ],
)
def test_worked_examples(gold, predicted, accuracy, f1):
    wanted = {"accuracy": accuracy} | ({} if f1 is None else {"f1": f1})
    assert scores(gold, predicted) == pytest.approx(wanted)
