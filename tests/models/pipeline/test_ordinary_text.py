"""Text as people type it must give what the treebank's own spelling does."""

import itertools
import textwrap
import time

import pytest

from benchmarks import respelling
from hpcstruct import api
from hpcstruct.formats.text.sentences.spelling import plain
from hpcstruct.models.pipeline.layout import read_layout
from tests.api.samples import column
from tests.models.pipeline.samples import (
    CASES,
    QUICK,
    assert_valid,
    case,
    parsed,
    restored,
    shown,
    treebank,
)
from tests.models.sequences.samples import write
from tests.support import call_command, corpus_path

PLAIN = 'The baker doesn\'t sleep -- "we missed the train..." She opened the shop.'
RESPELT = {
    "typographic": PLAIN.replace("'", "’")
    .replace("--", "—")
    .replace("...", "…")
    .replace('"', "“", 1)
    .replace('"', "”"),
    "modifier letter": PLAIN.replace("'", "ʼ"),
    "accent": PLAIN.replace("'", "´"),
    "soft hyphens": PLAIN.replace("baker", "ba\u00adker").replace("doesn", "do\u00adesn"),
    "no width": "\u200b"
    + PLAIN.replace(" the ", "\u200b \u200b the\u2060 ").replace("She", "S\u200dhe"),
    "wrapped": textwrap.fill(PLAIN, 24),
}


def analysis(sentences):
    keys = "lemma", "upos", "xpos", "head", "deprel"
    return [[(plain(word["form"]), *map(word.get, keys)) for word in words] for words in sentences]


def trained(folder, sentences):
    return api.train(train=write(folder, "train", treebank(sentences)), **QUICK)


@pytest.mark.parametrize("name", RESPELT)
def test_a_respelt_text_gets_the_plain_one_s_analysis_and_keeps_its_characters(
    pipeline, tmp_path, name
):
    text = RESPELT[name]
    assert analysis(pipeline.annotate(text)) == analysis(pipeline.annotate(PLAIN))
    assert restored(parsed(pipeline, tmp_path, text)) == text
    assert_valid(tmp_path / "out")


def test_a_script_keeps_the_joiners_that_it_needs():
    needed = ["می\u200cخواهم", "क्\u200dष", "👩\u200d👧"]
    assert list(map(plain, [*needed, "Auf\u200clage", "\u200b"])) == [*needed, "Auflage", "\u200b"]


@pytest.mark.parametrize("model", ["chain", "beam-tagger", "graph-parser", "beam-parser"])
def test_single_models_see_the_plain_spelling(model):
    keys = {"input_columns": "form"} if "parser" in model else {}
    trained = api.train(model=model, epochs=2, progress="none", **keys)
    words = column("dev", "form")
    broken = [[{"form": "\u00ad".join(word).replace("'", "’")} for word in each] for each in words]
    assert trained.predict(broken) == trained.predict(
        [[{"form": w} for w in each] for each in words]
    )


def test_a_lexicon_is_read_in_the_plain_spelling(tmp_path):
    names = [f"O'{letter}x" for letter in "ABCDEFGHIJKL"]
    lexicon = write(tmp_path, "names", "\n".join(name.replace("'", "’") for name in names[::2]))
    data = [[name] for name in names[:10]] * 5, [["B-PER"], ["O"]] * 25
    model = api.train(model="chain", train=data, lexicon=lexicon, progress="none")
    assert model.predict([[names[10]], [names[11]]]) == [["B-PER"], ["O"]]


def test_headings_and_items_stand_alone(pipeline):
    found = shown(pipeline.annotate(case("headings.txt")))
    assert found[0] == "1 . Introduction"
    assert found[1].endswith("most of the summer .")
    assert found[-4:-1] == ["- a tent", "- two maps", "- a spare stove"]


@pytest.mark.parametrize("name", ["en_url.txt", "hu_url.txt"])
def test_addresses_are_whole_and_end_no_sentence(pipeline, name):
    found = pipeline.annotate(case(name))
    wanted = [word.rstrip(".") for word in case(name).split() if "/" in word or "@" in word]
    assert [w["form"] for words in found for w in words if {"/", "@"} & set(w["form"])] == wanted
    assert len(found) == 2


def test_marks_may_cling_where_the_treebank_has_them_apart(tmp_path):
    sentences = [
        [a, b, "thành phố", *end]
        for a, b, end in itertools.product(
            ["Tôi", "Anh ấy"], ["đến", "đi"], [".", [",", "ăn", "."]]
        )
    ]
    model = trained(tmp_path, [(" ".join(words), words) for words in sentences * 6])
    found = model.annotate("Tôi đến thành phố, ăn. Anh ấy đi thành phố.")
    assert [[word["form"] for word in words] for words in found] == [sentences[1], sentences[6]]


def test_a_script_without_spaces_may_be_wrapped_and_have_other_stops(tmp_path):
    sentences = [[a, "喜欢", b, "。"] for a in ("我们", "他们") for b in ("北京", "大学")]
    model = trained(tmp_path, [("".join(words), words) for words in sentences * 10])
    text = "我\n们喜欢北京！他们喜\r\n欢大学？我们喜欢大学。"
    assert shown(model.annotate(text)) == [
        "我们 喜欢 北京 ！",
        "他们 喜欢 大学 ？",
        "我们 喜欢 大学 。",
    ]
    assert restored(parsed(model, tmp_path, text)) == text


def test_a_treebank_without_punctuation_still_reads_it(tmp_path):
    model = api.train(train=corpus_path("la_circse/dev.conllu"), **QUICK | {"epochs": 2})
    found = model.annotate(case("la_punct.txt"))
    marks = [word for words in found for word in words if not word["form"].isalpha()]
    assert [(word["upos"], word["deprel"]) for word in marks] == [("PUNCT", "punct")] * 5

    def tree(words):
        return [
            (w["form"], w["head"] and words[w["head"] - 1]["form"], w["deprel"])
            for w in words
            if w["form"].isalpha()
        ]

    bare = model.predict([[w["form"] for w in words if w["form"].isalpha()] for words in found])
    assert len(found) == 3
    assert list(map(tree, found)) == list(map(tree, bare))
    parsed(model, tmp_path, case("la_punct.txt") + "\n...\n")
    assert_valid(tmp_path / "out")


def test_a_broken_word_s_lemma_goes_to_no_whole_word():
    def word(form, lemma, head, deprel):
        return {"form": form, "lemma": lemma, "upos": "PROPN", "head": head, "deprel": deprel}

    broken = [
        word("Daniel", "daniel@example.org", 0, "root"),
        word("@example.org", "_", 1, "goeswith"),
    ]
    model = api.train(train=[broken, [word("Ann", "Ann", 0, "root")]] * 4, **QUICK)
    assert model.predict([["Daniel"]])[0][0]["lemma"] == "Daniel"


def test_one_tab_leaves_prose_raw(run, tmp_path):
    call_command("predict", run, CASES / "one-tab.txt", "-o", tmp_path / "out")
    assert restored((tmp_path / "out").read_text()) == case("one-tab.txt")


def test_a_line_of_underscores_gets_no_warning(pipeline, tmp_path, caplog):
    assert "\t_\t" in parsed(pipeline, tmp_path, "_ _ _ _\n", format="text")
    assert "has no FORM" not in caplog.text


def test_many_combining_marks_take_linear_time(pipeline, tmp_path):
    def seconds(count):
        started = time.process_time()
        parsed(pipeline, tmp_path, "a" + "\u0301\u0323" * count + " b.")
        return time.process_time() - started

    assert min(seconds(48_000), seconds(48_000)) < 40 * max(seconds(3_000), 0.01)


def test_hungarian_scores_and_survives_every_respelling(tmp_path):
    data = {key: corpus_path(f"hu_szeged/{key}.conllu") for key in ("train", "dev")}
    model, test = (
        api.train(model="pipeline", progress="none", **data),
        corpus_path("hu_szeged/test.conllu"),
    )
    found = {way: respelling.scores_of(model, test, way, tmp_path) for way in respelling.WAYS}
    clean, lower = found.pop("clean"), found.pop("lower case")
    floors = {
        "words": 99.6,
        "sentences": 96.5,
        "upos": 93.3,
        "ufeats": 89.9,
        "lemmas": 92.0,
        "las": 70.0,
    }
    assert {key: clean[key] for key in floors if clean[key] < floors[key]} == {}
    assert lower["sentences"] > clean["sentences"] - 10
    for way, scores in found.items():
        for key, allowed in (("words", 0.5), ("las", 0.5), ("sentences", 2)):
            assert scores[key] > clean[key] - allowed, (way, key)


def test_a_line_wrapped_at_a_space_ends_no_sentence_in_a_script_without_spaces():
    first, second = "山" * 8 + "Open", "Road" + "川" * 30
    assert read_layout(f"{first}\n{second}")[0] == []
    assert read_layout(f"{first[:8]}\n{second[4:]}")[0] == [9]
