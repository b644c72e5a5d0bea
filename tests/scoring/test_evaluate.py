import json
import random
import re

import pytest
from udtools import udeval

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.formats.text.input_cases import CLEAN, INPUTS
from tests.support import SAMPLE, call_command, corpus_path, run_command

TREES = CLEAN["trees"].read_text(encoding="utf-8")
COLUMNS = CLEAN["columns"].read_text(encoding="utf-8")


@pytest.fixture
def scores(tmp_path, capsys):
    def run(gold, predicted_text, *flags):
        (tmp_path / "predicted").write_text(predicted_text, encoding="utf-8")
        assert call_command("evaluate", gold, tmp_path / "predicted", "--json", *flags) == 0
        return json.loads(capsys.readouterr().out)

    return run


def perturbed(text):
    """Swap in other words' tags and relations, and lift words to their grandparents."""
    rng = random.Random(0)
    sentences = [[line.split("\t") for line in part.split("\n")] for part in text.split("\n\n")]
    for rows in sentences:
        words = [row for row in rows if row[0].isdigit()]
        for word in words:
            for place in (2, 3, 4, 5, 7):
                if rng.random() < 0.2:
                    word[place] = rng.choice(words)[place]
            if rng.random() < 0.2:
                word[7] = word[7].partition(":")[0] + rng.choice(["", ":other"])
            above = words[int(word[6]) - 1][6]
            if "0" not in (word[6], above) and rng.random() < 0.3:
                word[6] = above
    return "\n\n".join("\n".join(map("\t".join, rows)) for rows in sentences)


@pytest.mark.parametrize("name", [None, "en_ewt/dev.conllu", "cop_scriptorium/dev.conllu"])
def test_scores_equal_the_official_ud_scorer(scores, tmp_path, name):
    gold = corpus_path(name) if name else SAMPLE / "train.conllu"
    found = scores(gold, perturbed(gold.read_text(encoding="utf-8")))
    files = (udeval.load_conllu_file(str(path)) for path in (gold, tmp_path / "predicted"))
    official = udeval.evaluate(*files)
    keys = ["UPOS", "XPOS", "Lemmas", "UAS", "LAS", "CLAS", "MLAS", "BLEX"]
    keys += ["UFeats"] if name else []
    wanted = {key.lower(): 100 * official[key].f1 for key in keys}
    assert found == pytest.approx(wanted | {"accuracy": wanted["upos"]}, abs=1e-9)
    assert 50 < found["las"] < found["uas"] < 95


def test_the_label_chooses_the_accuracy(scores):
    predicted = TREES.replace("\tDT\t", "\tXX\t")
    assert scores(CLEAN["trees"], predicted, "--label", "upos")["accuracy"] == 100
    assert scores(CLEAN["trees"], predicted, "--label", "XPOS")["accuracy"] == 100 * 22 / 26
    predicted = COLUMNS.replace(" CD ", " XX ")
    assert scores(CLEAN["columns"], predicted, "--label", "2") == {
        "accuracy": 100,
        "f1": 100,
        "identical": ["accuracy", "f1"],
    }
    assert scores(CLEAN["columns"], predicted, "--label", "1") == {"accuracy": 100 * 10 / 12}


def test_tags_are_scored_where_there_are_no_trees(scores):
    predicted = (INPUTS / "trees/unannotated.conllu").read_text(encoding="utf-8")
    names = ["accuracy", "upos", "xpos", "lemmas"]
    assert scores(CLEAN["trees"], predicted) == dict.fromkeys(names, 100) | {"identical": names}


@pytest.mark.parametrize(
    ("old", "new", "earned"),
    [
        ("\tNOUN\t", "\tX\t", ["accuracy", "upos", "mlas"]),
        ("\tnsubj\t", "\tobj\t", ["las", "clas", "mlas", "blex"]),
        ("\t2\tdet", "\t3\tdet", ["uas", "las", "clas", "mlas", "blex"]),
    ],
)
def test_a_copied_column_is_not_shown_as_a_score(
    scores, tmp_path, capsys, caplog, old, new, earned
):
    found = scores(CLEAN["trees"], TREES.replace(old, new))
    copied = found.pop("identical")
    assert [name for name in found if name not in copied] == earned
    assert {found[name] for name in copied} == {100}
    call_command("evaluate", CLEAN["trees"], tmp_path / "predicted")
    printed = capsys.readouterr().out
    assert re.findall(r"^(\w+) +identical to gold$", printed, re.MULTILINE) == copied
    assert "Columns that are identical to gold count in mlas" in printed
    assert api.evaluate(CLEAN["trees"], tmp_path / "predicted") == found
    assert f"identical to gold in {', '.join(copied)}," in caplog.text


@pytest.mark.parametrize("row", ["{} O", "O"])
def test_predictions_may_be_appended_or_stand_alone(scores, row):
    predicted = "\n".join(line and row.format(line) for line in COLUMNS.split("\n"))
    assert scores(CLEAN["columns"], predicted) == {"accuracy": 100 / 12, "f1": 0}


def test_predictions_may_be_utf8_or_in_the_gold_encoding(scores, capsys):
    gold = str(INPUTS / "trees/refused/latin-1.conllu")
    assert scores(gold, TREES, "--encoding", "latin-1")["las"] == 100
    call_command("evaluate", gold, gold, "--encoding", "latin-1")
    assert "las       identical to gold" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("predicted", "flags", "message"),
    [
        (COLUMNS.replace("rose", "fell"), [], "line 3: the word is 'fell', but 'rose' on line 3"),
        (COLUMNS.replace("rose", "\nrose"), [], "line 4: a sentence starts here, but not on line"),
        (COLUMNS.replace("\n\n", "\n"), [], "line 8: .* a new one starts on line 9"),
        (
            COLUMNS[: COLUMNS.index("to TO")],
            [],
            "predicted, line 3: the file ends after 3 words, .* at line 4",
        ),
        (COLUMNS + "more NN O\n", [], "clean.txt, line 14: the file ends after 12 words"),
        (COLUMNS, ["--label", "upos"], "no column 'upos'. Give --label one of 0, 1, 2"),
        (TREES, [], "the format is conllu, but that of .* is columns"),
    ],
    ids=range(7),
)
def test_files_that_do_not_match_are_refused(scores, predicted, flags, message):
    with pytest.raises(InputError, match=message):
        scores(CLEAN["columns"], predicted, *flags)


def test_two_ranks_answer_once():
    done = run_command("evaluate", CLEAN["trees"], CLEAN["trees"], "--json", ranks=2)
    assert done.returncode == 0
    assert json.loads(done.stdout)["las"] == 100
