"""`_` in a partly filled column teaches nothing, and a head has one subject."""

import collections
import re

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.api.samples import column, fields
from tests.models.pipeline.samples import CASES, QUICK, shown
from tests.models.sequences.samples import write
from tests.store.tiny import shrink
from tests.support import SAMPLE, corpus_path

QUIET = {"epochs": 3, "progress": "none"}
SENTENCES = (SAMPLE / "train.conllu").read_text().strip().split("\n\n")


def blanked(sentence, *places):
    rows = [line.split("\t") for line in sentence.split("\n")]
    return "\n".join(
        "\t".join("_" if n in places and len(row) == 10 else f for n, f in enumerate(row))
        for row in rows
    )


def saved(folder, name, sentences):
    return write(folder, name, "\n\n".join(sentences) + "\n\n")


@pytest.mark.parametrize(
    ("keys", "places"),
    [
        ({"model": "chain", "label": "xpos"}, [4]),
        ({"model": "beam-tagger"}, [3]),
        ({"model": "graph-parser"}, [6, 7]),
        ({"model": "beam-parser"}, [7]),
    ],
)
def test_blank_sentences_leave_the_model_of_the_others(tmp_path, monkeypatch, capsys, keys, places):
    mixed = saved(
        tmp_path, "mixed", [s if n % 2 else blanked(s, *places) for n, s in enumerate(SENTENCES)]
    )
    wanted = api.train(train=saved(tmp_path, "part", SENTENCES[1::2]), **keys, **QUIET).weights
    np.testing.assert_array_equal(api.train(train=mixed, **keys, epochs=3).weights, wanted)
    assert re.search(r"75 sentences.*words without an answer left out", capsys.readouterr().out)
    shrink(monkeypatch)
    stored = api.train(train=mixed, encoded=tmp_path / "store", **keys, **QUIET)
    np.testing.assert_array_equal(stored.weights, wanted)


def test_single_blank_words_are_no_label_but_an_outside_label_is():
    words, tags, random = column("train", "form"), column("train", "upos"), np.random.default_rng(0)
    gaps = [[tag if random.random() < 0.6 else "_" for tag in each] for each in tags]
    model = api.train(model="beam-tagger", train=(words, gaps), **QUIET)
    assert "_" not in model.labels
    assert model.score((column("dev", "form"), column("dev", "upos")))["accuracy"] > 70
    sparse = [[tag if tag == "DET" else "_" for tag in each] for each in tags]
    model = api.train(model="beam-tagger", train=(words, sparse), **QUIET)
    assert model.predict([["the", "dog"]]) == [["DET", "_"]]


def test_data_without_any_answer_is_refused(tmp_path):
    path = saved(tmp_path, "bare", [blanked(each, 6) for each in SENTENCES])
    with pytest.raises(InputError, match="no sentence has a whole tree"):
        api.train(model="graph-parser", train=path, **QUIET)


@pytest.mark.parametrize("name", ["some_xpos.conllu", "some_deprel.conllu"])
def test_a_pipeline_learns_each_column_from_those_who_have_it(name):
    found = api.train(train=CASES / name, **QUICK).annotate("The bakers painted carts.")
    assert shown(found, "xpos") == ["DT NNS VBD NNS ."]
    assert shown(found, "deprel") == ["det nsubj root obj punct"]
    assert shown(found, "feats") == ["Definite=Def Number=Plur Tense=Past Number=Plur _"]


def test_treebanks_with_different_columns_train_together(tmp_path, capsys):
    tags = saved(tmp_path, "tags.conllu", [blanked(each, 2, 6, 7) for each in SENTENCES[:75]])
    trees = saved(tmp_path, "trees.conllu", [blanked(each, 4) for each in SENTENCES[75:]])
    model = api.train(train=[tags, trees], **QUICK | {"progress": "lines"})
    used = dict(
        re.findall(r"the (tagger|parser): .*learnt from ([\d,]+) words", capsys.readouterr().out)
    )
    assert used == {
        "tagger": f"{sum(map(len, fields('train'))):,}",
        "parser": str(sum(map(len, fields("train")[75:]))),
    }
    scores = model.score(SAMPLE / "dev.conllu")
    alone = api.train(train=trees, **QUICK).score(SAMPLE / "dev.conllu")
    assert scores["upos"] > alone["upos"]
    assert scores["xpos"] > 75


@pytest.mark.parametrize("model", ["graph-parser", "beam-parser"])
def test_a_head_has_one_subject_and_one_object(model):
    def repeats(**keys):
        parser = api.train(
            model=model, train=corpus_path("vi_vtb/test.conllu"), epochs=1, progress="none", **keys
        )
        trees = parser.predict(corpus_path("vi_vtb/dev.conllu"))
        kinds = {"nsubj": "subject", "csubj": "subject", "obj": "object"}
        arcs = [
            (n, head, kinds.get(name.split(":")[0]))
            for n, tree in enumerate(trees)
            for head, name in tree
            if "outer" not in name
        ]
        return sum(count > 1 for arc, count in collections.Counter(arcs).items() if arc[2])

    assert repeats() == 0 < repeats(single_subject=False)
