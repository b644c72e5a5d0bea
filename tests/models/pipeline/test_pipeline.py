"""The pipeline on the bundled sample, against the UD validator and scorer, and on many ranks."""

import itertools
import json
import re

import numpy as np
import pytest
from udtools import udeval

from benchmarks.pipeline import raw_text
from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.models.pipeline import lemmatiser, raw
from hpcstruct.models.pipeline.units import find_units
from tests.api.samples import column, fields
from tests.models.pipeline.samples import JOB, QUICK, assert_valid, parsed, restored, treebank
from tests.models.sequences.samples import write
from tests.support import SAMPLE, TWO_NODES, call_command, model_weights, read_metrics, run_command

TEXTS = {
    "prose": "  The baker doesn't sleep.\r\nWe missed it,\tagain!\r\n\r\n\r\nA | b \\ c.\n",
    "no punctuation": "the dog " * 600,
    "emoji and URLs": "See https://a.example/b?c=1#d 👩‍👩‍👧 👍🏽 🇫🇷!",
    "other scripts": "Привет, мир. 你好，世界。مرحبا\u00a0بالعالم\u2028x\x0cy \x1b[0m",
    "decomposed": "Cafe\u0301 e\u0301le\u0300ve \u0301 # _ 1-2",
    "joined files": "<!DOCTYPE html> Hi.\n\ufeffThe dog barks.\n",
    "one word": "x" * 3000,
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_any_text_gives_valid_conllu_that_keeps_every_character(pipeline, tmp_path, text):
    output = parsed(pipeline, tmp_path, text, offsets=True)
    assert_valid(tmp_path / "out")
    assert restored(output) == text
    spans = [tuple(map(int, pair)) for pair in re.findall(r"TokenRange=(\d+):(\d+)", output)]
    assert "".join(text[start:end] for start, end in spans) == "".join(text.split())
    words = [word for sentence in pipeline.annotate(text) for word in sentence]
    assert "".join(text[word["start"] : word["end"]] for word in words) == "".join(text.split())


@pytest.mark.parametrize("text", ["", " \n\n\t"])
def test_no_text_gives_no_sentence(pipeline, tmp_path, text):
    assert parsed(pipeline, tmp_path, text) == ""
    assert pipeline.annotate(text) == []


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_it_splits_sentences_words_and_multiword_tokens(pipeline, end):
    text = "The baker doesn't sleep. We missed the\nlast train\n \nto Leeds."
    found = pipeline.annotate(text.replace("\n", end))
    assert [" ".join(word["form"] for word in words) for words in found] == [
        "The baker does n't sleep .",
        "We missed the last train",
        "to Leeds .",
    ]
    missed = found[1][1]
    assert (missed["lemma"], missed["upos"], missed["head"]) == ("miss", "VERB", 0)
    assert (missed["start"], missed["end"]) == (28, 34)


def test_blocks_end_between_sentences_wherever_the_chunks_do(pipeline, monkeypatch):
    text = " ".join([raw_text(SAMPLE / "train.conllu").strip()] * 3) + "\n\n\nThe end. "
    whole = pipeline.annotate(text)
    monkeypatch.setattr(raw, "BLOCK_CHARACTERS", 7000)
    assert pipeline.annotate(text) == whole
    cuts = set()
    for size, waits in ((10**6, True), (997, True), (61, False)):
        chunks = (text[start : start + size] for start in range(0, len(text), size))
        blocks = list(pipeline._model.passages(chunks, waits, pipeline.weights, "raw", None))
        assert "".join(block.text for block in blocks) == text
        cuts.add(tuple(block.offset for block in blocks if not block.opens_paragraph))
    assert len(cuts) == 1
    assert len(cuts.pop()) == 2


def test_given_words_are_kept_and_a_long_sentence_is_one_tree(pipeline, tmp_path):
    output = parsed(pipeline, tmp_path, "The dog, does n't\n" + "a dog " * 600, format="text")
    assert_valid(tmp_path / "out")
    assert re.findall(r"^\d+\t(\S+)", output, re.MULTILINE)[:4] == ["The", "dog,", "does", "n't"]
    assert "\n1200\tdog" in output
    assert parsed(pipeline, tmp_path, "\tThe dog, now.\n", format=None).count("\n5\t.") == 1


def test_scores_agree_with_the_official_scorer(pipeline, run, tmp_path):
    gold, names = SAMPLE / "dev.conllu", {"lemmas": "Lemmas", "upos": "UPOS", "las": "LAS"}
    for is_raw in (False, True):
        text = raw_text(gold).replace(". ", ".", 3).replace(" the ", "the", 2)
        parsed(
            pipeline, tmp_path, text if is_raw else gold.read_text(), format=[None, "raw"][is_raw]
        )
        official = udeval.evaluate(*map(udeval.load_conllu_file, (gold, tmp_path / "out")))
        scores = api.evaluate(gold, tmp_path / "out")
        for key, name in (names | {"words": "Words"} if is_raw else names).items():
            assert 30 < scores[key] == pytest.approx(100 * official[name].f1)
            assert is_raw or scores[key] == pytest.approx(pipeline.score(gold)[key])
    assert scores["words"] < 100
    best = max(line["dev"]["las"] for line in read_metrics(run) if line["stage"] == "parser")
    assert pipeline.score(gold)["las"] == pytest.approx(best)


def test_two_nodes_label_raw_text_as_one_process_does(run, tmp_path):
    text = write(tmp_path, "text", "The dog barks. A cat doesn't.\n\n" * 8000)
    predict = run, text, "--format", "raw", "-o"
    done = run_command("predict", *predict, tmp_path / "two", ranks=2, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    call_command("predict", *predict, tmp_path / "one")
    assert (tmp_path / "one").read_text() == (tmp_path / "two").read_text()


def test_a_time_budget_stops_it_and_fresh_forgets_the_stage_under_way(run, tmp_path):
    assert call_command("train", *JOB, "--seed", 1, "--out", tmp_path, "--time-budget", 0) == 75
    assert call_command("train", *JOB, "--out", tmp_path, "--time-budget", 0, "--fresh") == 75
    assert call_command("train", *JOB, "--out", tmp_path) == 0
    np.testing.assert_array_equal(model_weights(tmp_path), model_weights(run))
    assert not (tmp_path / "stage.partial").exists()


def test_a_finished_run_restores_its_model_and_refuses_another_job(run, capsys):
    weights = model_weights(run)
    (run / "model.h5").unlink()
    assert call_command("train", *JOB, "--out", run) == 0
    assert "already finished" in capsys.readouterr().out
    np.testing.assert_array_equal(model_weights(run), weights)
    with pytest.raises(InputError, match="--epochs was 4 and is now 5"):
        call_command("train", *JOB, "--epochs", 5, "--out", run)


def test_a_job_file_and_flags_set_a_stage_s_keys(tmp_path):
    lines = ['model = "pipeline"', f"train = {json.dumps(str(SAMPLE / 'dev.conllu'))}"]
    lines += ["epochs = 1", "jackknife = 2", "[parser]", 'model = "beam-parser"', "epochs = 2"]
    job = write(tmp_path, "job.toml", "\n".join(lines))
    call_command("train", job, "--parser", "beam=3", "--guide", "epochs=3", "--out", tmp_path)
    parser = api.load(tmp_path)._model.state["models"]["parser"]
    assert (parser["model"], parser["structure"]["beam"]) == ("beam-parser", 3)
    last = {line["stage"]: line["epoch"] for line in read_metrics(tmp_path)}
    assert (last["parser"], last["guide"], last["tagger"]) == (2, 3, 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tagger": {"epocs": 2}}, "Is it epochs"),
        ({"tagger": {"beam": 2}}, "In the stage tagger: .beam. is a setting of beam-tagger"),
        ({"parser": {"k_best": 64, "batch_size": 100}}, "parser: MIRA would solve for 6,400"),
        ({"parser": "chain"}, "must be beam-parser or graph-parser"),
        ({"tagger": {"label": "xpos"}}, "cannot have its own label"),
        ({"parser": {"input_columns": "frm"}}, "must list some of"),
        ({"vectors": str(SAMPLE / "sample.toml")}, "a word has 0 numbers"),
        ({"train": [[("a", "X")]]}, "needs CoNLL-U"),
        ({"train": [[{"form": "a"}]]}, "nothing but words"),
    ],
)
def test_bad_use_is_refused_before_training(keys, message, tmp_path):
    (tmp_path / "model.h5").write_text("An older model.")
    with pytest.raises(InputError, match=message):
        api.train(**QUICK | keys, out=tmp_path, fresh=True)
    assert (tmp_path / "model.h5").exists()


def test_a_sentence_too_long_for_the_parser_teaches_the_other_stages(tmp_path, caplog):
    long = [{"form": "zebra", "upos": "ZEBRA", "head": n, "deprel": "dep"} for n in range(2001)]
    sentences = [[{key: w[key] for key in long[0]} for w in each] for each in fields("train")]
    model = api.train(train=[*sentences, long], dev=[*sentences[:9], long], **QUICK)
    assert "1 sentence of over 2,000 words; the parser skips" in caplog.text
    assert model.predict([["zebra"] * 9])[0][4]["upos"] == "ZEBRA"
    assert model._tree["training"]["dev"] == model.score([*sentences[:9], long])


def test_its_settings_are_each_stage_s_real_ones_and_train_it_again(capsys, tmp_path):
    model = api.train(model="pipeline", jackknife=2, parser={"order": 1}, progress="none")
    settings = model.settings
    assert (settings["epochs"], settings["learner"], settings["seed"]) == (None, None, 0)
    assert (settings["tagger"]["learner"], settings["tagger"]["epochs"]) == ("sgd", 6)
    assert api.train(**settings).weights.tobytes() == model.weights.tobytes()
    model.save(tmp_path / "model.h5")
    call_command("info", tmp_path / "model.h5")
    rows = dict(re.findall(r"^(\w+) +(.*(?:\n +.*)*)", capsys.readouterr().out, re.MULTILINE))
    assert "epochs=" not in rows["settings"]
    assert {"epochs=8", "order=1"} <= set(rows["parser"].split())


def test_a_stage_s_changed_file_makes_another_run(tmp_path):
    job = QUICK | {"out": tmp_path, "guide": {"lexicon": write(tmp_path, "lexicon", "dog")}}
    with pytest.raises(api.Stopped):
        api.train(**job, time_budget=0)
    write(tmp_path, "lexicon", "cat")
    with pytest.raises(InputError, match="lexicon has changed"):
        api.train(**job)


def test_a_stage_without_its_column_is_left_out(caplog):
    train = [[{"form": w["form"], "upos": w["upos"]} for w in words] for words in fields("train")]
    tagger = api.train(train=train, **QUICK)
    assert "has no LEMMA, XPOS, FEATS, HEAD or raw text" in caplog.text
    word = tagger.predict(column("train", "form")[:1])[0][0]
    assert (word["upos"], word["lemma"], word["head"]) == ("DET", "_", None)
    with pytest.raises(InputError, match="cannot split raw text"):
        tagger.annotate("A dog.")


def test_other_scripts_words_with_spaces_and_contractions(tmp_path):
    sentences = [
        ("我们喜欢北京。", ["我们", "喜欢", "北京", "。"]),
        ("北京很大。", ["北京", "很", "大", "。"]),
        ("Tôi là sinh viên .", ["Tôi", "là", "sinh viên", "."]),
        ("Il parle du chat.", ["Il", "parle", "du/de/le", "chat", "."]),
        ("Il a du pain.", ["Il", "a", "du", "pain", "."]),
    ]
    model = api.train(train=write(tmp_path, "train", treebank(sentences * 12)), **QUICK)
    for text, tokens in sentences:
        words = [word for token in tokens for word in token.split("/")[1:] or [token]]
        assert [[word["form"] for word in each] for each in model.annotate(text)] == [words]
    assert "sinh viên\t" in parsed(model, tmp_path, "Tôi là sinh\nviên .")


def test_a_mark_that_the_treebank_lacks_acts_like_those_of_its_kind(tmp_path):
    names, verbs = ["Ann", "Bob", "Eve"], ["sees", "calls", "helps"]
    sentences = []
    for a, verb, b in itertools.product(names, verbs, names):
        sentences.append((f"{a} {verb} {b}.", [a, verb, b, "."]))
        sentences.append((f"{a} {verb} {b}, {a}.", [a, verb, b, ",", a, "."]))
    model = api.train(train=write(tmp_path, "train", treebank(sentences)), **QUICK)
    found = {mark: len(model.annotate(f"Ann sees Bob{mark} Eve calls Ann.")) for mark in "?!;:"}
    assert found == {"?": 2, "!": 2, ";": 1, ":": 1}


@pytest.mark.parametrize(
    ("form", "lemma", "other", "wanted"),
    [
        ("Flies", "fly", "tries", "try"),
        ("gemacht", "machen", "gesagt", "sagen"),
        ("McCoys", "McCoy", "iPads", "iPad"),
        ("running", "run", "ing", "ing"),
    ],
)
def test_an_edit_script_carries_over_to_other_words(form, lemma, other, wanted):
    script = lemmatiser.find_script(form, lemma)
    assert [lemmatiser.apply_script(script, each) for each in (form, other)] == [lemma, wanted]


def test_units_keep_accents_and_emoji_whole():
    text = "e\u0301a1 22.👩‍👧👍🏽北京"
    units = find_units(text, ("CJK",))
    found = [text[start:end] for start, end in zip(units.starts, units.ends, strict=True)]
    assert found == ["e\u0301a", "1", "22", ".", "👩‍👧", "👍🏽", "北", "京"]


def test_its_stages_use_the_store_and_end_with_the_same_model(run, tmp_path, capsys):
    call_command("train", *JOB, "--out", tmp_path / "out", "--encoded", tmp_path / "store")
    assert len(list(tmp_path.glob("store/*/index.h5"))) > 5
    np.testing.assert_array_equal(model_weights(tmp_path / "out"), model_weights(run))
