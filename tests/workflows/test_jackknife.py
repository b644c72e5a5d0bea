"""Parsers trained on tags that a tagger predicted without having seen them."""

import shutil

import numpy as np
import pytest

from benchmarks.kills import assert_same_run
from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.hdf5 import read_tree, write_tree
from tests.api.samples import column, fields
from tests.models.sequences.samples import write
from tests.support import SAMPLE, TWO_NODES, call_command, launch, model_weights, read_metrics

JOB = "--model", "beam-parser", "--epochs", 2, "--jackknife", 3
QUIET = {"progress": "none"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("jackknife")
    assert call_command("train", *JOB, "--out", out) == 0
    return out


def with_tags(sentences, tags):
    return [
        [word | {"upos": tag} for word, tag in zip(*pair, strict=True)]
        for pair in zip(sentences, tags, strict=True)
    ]


def assert_same_models(out, reference):
    assert_same_run(out, reference)
    taggers = [read_tree(folder / "tagger.h5", "model")["weights"] for folder in (out, reference)]
    np.testing.assert_array_equal(*taggers)
    assert not (out / "jackknife.partial").exists()


def test_it_equals_tagging_each_fold_with_a_tagger_of_the_others(run):
    words, gold = column("train", "form"), column("train", "upos")
    tags = [None] * len(words)
    for fold in range(3):
        others = tuple([s for n, s in enumerate(part) if n % 3 != fold] for part in (words, gold))
        tagger = api.train(model="beam-tagger", train=others, **QUIET)
        tags[fold::3] = tagger.predict(words[fold::3])
    assert tags != gold
    train = with_tags(fields("train"), tags)
    parser = api.train(model="beam-parser", train=train, input_columns="form,upos", epochs=2)
    jackknifed = api.train(model="beam-parser", train=fields("train"), jackknife=3, epochs=2)
    np.testing.assert_array_equal(jackknifed.weights, parser.weights)
    assert jackknifed.predict(words) == api.load(run).predict(words) != parser.predict(words)
    np.testing.assert_array_equal(model_weights(run), parser.weights)
    whole = api.train(model="beam-tagger", train=SAMPLE / "train.conllu", **QUIET)
    np.testing.assert_array_equal(api.load(run / "tagger.h5").weights, whole.weights)


def test_the_dev_score_is_that_of_the_tagger_piped_into_the_parser(run, tmp_path):
    text = write(tmp_path, "text", "".join(" ".join(s) + "\n" for s in column("dev", "form")))
    call_command("predict", run / "tagger.h5", text, "--format", "text", "-o", tmp_path / "tagged")
    call_command("predict", run, tmp_path / "tagged", "-o", tmp_path / "parsed")
    scores = api.evaluate(SAMPLE / "dev.conllu", tmp_path / "parsed")
    assert scores["upos"] < 100
    assert scores["las"] == pytest.approx(max(m["dev"]["las"] for m in read_metrics(run)), abs=0.01)


def test_two_nodes_stop_and_resume_to_the_models_of_one_process(run, tmp_path):
    flags = [*map(str, JOB), "--out", str(tmp_path)]
    program = (
        "from hpcstruct import command, train\n"
        "for _ in range(3):\n"
        f"    assert command.run(train.main, [*{flags}, '--time-budget', '0']) == 75\n"
        f"assert command.run(train.main, {flags}) == 0\n"
    )
    done = launch(["-c", program], ranks=2, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    assert_same_models(tmp_path, run)


def test_a_run_that_is_stopped_at_every_step_ends_the_same(tmp_path, capsys):
    job = *JOB, "--jackknife", 2, "--train", write(tmp_path, "few", first_sentences(4))
    call_command("train", *job, "--out", tmp_path / "whole")
    call_command("train", *job, "--seed", 1, "--out", tmp_path / "cut")
    assert call_command("train", *job, "--out", tmp_path / "cut", "--time-budget", 0, "--fresh")
    for _ in range(60):
        capsys.readouterr()
        if call_command("train", *job, "--out", tmp_path / "cut", "--time-budget", 0) == 0:
            break
    assert "jackknife 1/" not in capsys.readouterr().out
    assert_same_models(tmp_path / "cut", tmp_path / "whole")


def test_it_joins_a_warm_start(run, tmp_path):
    job = {"train": SAMPLE / "dev.conllu", "epochs": 1, "jackknife": 2, **QUIET}
    unmoved = api.train(warm_start=run, max_step=1e-9, **job)
    assert unmoved.predict(fields("train")) == api.load(run).predict(fields("train"))
    api.train(model="beam-parser", epochs=1, out=tmp_path, **QUIET)
    with pytest.raises(InputError, match=r"but the model of .warm_start. has form,"):
        api.train(warm_start=tmp_path, **job)


def first_sentences(count):
    return "\n\n".join((SAMPLE / "train.conllu").read_text().split("\n\n")[:count]) + "\n\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "chain"], "chain cannot. Use beam-parser or graph-parser"),
        (["--jackknife", 1], "at least 2"),
        (["--jackknife", 500], "only 150 sentences for 500 folds"),
        (["--input-columns", "form,upos,xpos"], "predicts one of upos, xpos, feats"),
        (["--input-columns", "form,feats"], "no FEATS for --jackknife to learn"),
        (["--train", "columns"], "a parser needs CoNLL-U"),
    ],
)
def test_bad_use_is_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "columns", "a X\n\nb Y\n\nc X\n")
    with pytest.raises(InputError, match=message):
        call_command("train", *JOB, *flags)


def test_the_folder_s_tagger_fills_in_only_missing_tags(run, tmp_path):
    text = write(tmp_path, "text", "".join(" ".join(s) + "\n" for s in column("dev", "form")))
    call_command("predict", run / "tagger.h5", text, "--format", "text", "-o", tmp_path / "tagged")
    call_command("predict", run / "model.h5", tmp_path / "tagged", "-o", tmp_path / "piped")
    call_command("predict", run, text, "--format", "text", "-o", tmp_path / "direct")
    assert (tmp_path / "direct").read_text() == (tmp_path / "piped").read_text()
    parser = api.load(run / "model.h5")
    assert api.load(run).predict(fields("dev")) == parser.predict(fields("dev"))
    assert api.load(run).predict(column("dev", "form")) == parser.predict(tmp_path / "tagged")


def untagged_dev():
    return [[word | {"upos": "_"} for word in words] for words in fields("dev")]


def test_the_model_file_alone_is_whole_and_scores_with_its_tagger(run, tmp_path):
    parser = api.load(shutil.copy(run / "model.h5", tmp_path))
    best = max(line["dev"]["las"] for line in read_metrics(run))
    assert parser.score(untagged_dev())["las"] == pytest.approx(best)


def test_an_older_parser_takes_the_tagger_beside_it_and_refuses_a_foreign_one(run, tmp_path):
    tree = read_tree(run / "model.h5", "model")
    del tree["tagger"]
    with open(tmp_path / "model.h5", "w+b") as file:
        write_tree(file, "model", tree)
    shutil.copy(run / "tagger.h5", tmp_path)
    assert api.load(tmp_path).predict(untagged_dev()) == api.load(run).predict(untagged_dev())
    predict = tmp_path, write(tmp_path, "text", "The dog barks .\n"), "-o", f"{tmp_path}/parsed/"
    call_command("predict", *predict)
    other = [[{"form": word, "upos": tag} for word, tag in (("a", "X"), ("b", "SYM"))]]
    (tmp_path / "tagger.h5").unlink()
    api.train(model="beam-tagger", train=other, label="upos", **QUIET).save(tmp_path / "tagger.h5")
    call_command("predict", *predict)
    assert "DET" not in (tmp_path / "parsed/text").read_text()
    shutil.copy(run / "model.h5", tmp_path / "tagger.h5")
    with pytest.raises(InputError, match=r"tagger\.h5: this is not the tagger"):
        api.load(tmp_path)
