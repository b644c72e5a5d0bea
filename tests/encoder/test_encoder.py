"""Models on an encoder: against plain loops and finite differences, and many ranks against one."""

import contextlib
import itertools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.encoder import layers, network
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.formats.text.sentences.listed import listed_corpus
from tests.api.samples import column, fields
from tests.models.pipeline.samples import assert_valid, parsed, rows
from tests.models.sequences.samples import write
from tests.support import (
    SAMPLE,
    TWO_NODES,
    call_command,
    corpus_path,
    launch,
    model_weights,
    run_command,
)

DATA = {"train": SAMPLE / "train.conllu", "dev": SAMPLE / "dev.conllu", "progress": "none"}
FLAGS = "--train", DATA["train"], "--dev", DATA["dev"]
NAMES = [
    ["B-NAME" if w["upos"] in ("PROPN", "NOUN") else "O" for w in each] for each in fields("train")
]


@pytest.fixture
def in_float32(monkeypatch):
    for module in (network, layers):
        monkeypatch.setattr(module, "low_precision", lambda *_: contextlib.nullcontext())


@pytest.fixture(scope="module")
def pipeline(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("pipeline")
    lines = (
        "".join(f"{w} {t}\n" for w, t in zip(*each, strict=True))
        for each in zip(column("train", "form"), NAMES, strict=True)
    )
    api.train(
        model="pipeline",
        encoder=tiny,
        epochs=8,
        entities=write(out, "names.txt", "\n".join(lines)),
        out=out,
        **DATA,
    )
    return out


def test_a_word_s_vector_is_the_mean_of_its_pieces_in_two_layers(tiny, in_float32):
    sentences = [["The", "bakery", "opens"], ["We", "left", "early", "today", "zz"]]
    found = network.Encoder(tiny, "cpu")(
        Column.of([*itertools.chain(*sentences)]), np.array([0, 3, 8])
    )
    tokenizer, model, wanted = (
        transformers.AutoTokenizer.from_pretrained(tiny),
        transformers.AutoModel.from_pretrained(tiny),
        [],
    )
    for words in sentences:
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        states = torch.cat(model(**inputs, output_hidden_states=True).hidden_states[1:3], -1)[0]
        wanted += [
            states[[each == n for each in inputs.word_ids()]].mean(0).tolist()
            for n in range(len(words))
        ]
    np.testing.assert_allclose(found, wanted, atol=0.005)


def test_a_long_sentence_and_a_word_without_pieces_get_vectors(tiny):
    encoder, words = (
        network.Encoder(tiny, "cpu"),
        ["the", "dog"] * 40 + ["\u200b", "\x01", "a" * 90],
    )
    found = encoder(Column.of(words), np.array([0, len(words)]))
    assert np.isfinite(found).all()
    assert np.abs(found).max(axis=1).min() > 0.5
    changed = encoder(Column.of([*words[:70], "baker", *words[71:]]), np.array([0, len(words)]))
    assert (found != changed).any(axis=1)[[10, 70]].tolist() == [False, True]


@pytest.mark.parametrize("model", ["chain", "graph-parser"])
def test_the_gradient_is_that_of_the_loss(tiny, in_float32, model):
    trained = api.train(model=model, encoder=tiny, epochs=1, **DATA)
    data = listed_corpus("data", fields("train")[:3])
    own, weights, ids = trained._model, trained.weights.copy(), np.arange(3)
    examples = own.encode(data)
    if model == "chain":
        examples["gold"] = data.columns["upos"].ids_in(own.labels)
    else:
        examples |= {"heads": data.heads(), "labels": np.arange(len(data.heads())) % 4 - 1}
    _, parts = own.gradient(examples, ids, weights, (1,))
    assert len(parts) == len(own.shapes)
    for place, gradient in parts:
        step, size = np.zeros_like(weights), np.linalg.norm(gradient)
        step[place] = 0.01 * gradient / size
        up, down = (own.gradient(examples, ids, weights + sign * step, (1,))[0] for sign in (1, -1))
        assert (up - down) / 0.02 == pytest.approx(size, rel=0.03, abs=0.003)


def test_a_chain_s_answers_agree_with_enumeration(tiny):
    model = api.train(
        model="chain",
        encoder=tiny,
        train=(column("train", "form"), NAMES),
        epochs=3,
        tag_scheme="bioes",
        progress="none",
    )
    words = [["The", "baker", "opens", "shops"]]
    (answers,), (marginals,) = model.n_best(words, 100), model.marginals(words)
    assert sum(each["probability"] for each in answers) == pytest.approx(1)
    assert answers[0]["labels"] == model.predict(words)[0] == ["O", "B-NAME", "O", "B-NAME"]
    wanted = sum(each["probability"] for each in answers if each["labels"][1] == "B-NAME")
    assert marginals[1]["B-NAME"] == pytest.approx(wanted)
    assert model.predict(words, fixed=[["B-NAME", "O", None, None]])[0][:2] == ["B-NAME", "O"]


def test_many_labels_are_learnt_and_can_be_fixed(tiny):
    words = column("train", "form")
    labels = [[f"N={len(word) % 12}|F={word[0]}" for word in each] for each in words]
    model = api.train(
        model="chain", encoder=tiny, train=(words, labels), epochs=12, progress="none"
    )
    assert len(model.labels) > 100
    assert model.score((words, labels))["accuracy"] > 80
    assert model.predict([["the"]], fixed=[[model.labels[-1]]]) == [model.labels[-1:]]


def test_ranks_nodes_and_stops_leave_the_weights_alone(tiny, tmp_path):
    job = "--model", "graph-parser", "--encoder", tiny, *FLAGS, "--epochs", 2, "--batch-size", 24
    call_command("train", *job, "--out", tmp_path / "alone")
    job = *job, "--out", tmp_path / "many"
    stops = [call_command("train", *job, "--time-budget", 0) for _ in range(4)]
    assert stops == [75] * 4
    assert (tmp_path / "many/checkpoint.h5").exists()
    done = run_command("train", *job, ranks=3, env=TWO_NODES)
    assert "0 of 2 blocks of vectors were new" in done.stdout, done.stdout + done.stderr
    np.testing.assert_array_equal(
        model_weights(tmp_path / "many"), model_weights(tmp_path / "alone")
    )
    assert not list(tmp_path.rglob("*.npy"))
    assert call_command("train", *job) == 0


def test_a_pipeline_needs_no_folds_and_answers_everything(pipeline, tmp_path):
    model = api.load(pipeline)
    assert [
        name
        for name in model._model.state["models"]
        if "encoder" in model._model.state["models"][name]["structure"]
    ] == ["tagger", "recogniser", "parser"]
    assert "guide" not in model._model.state["models"]
    assert model.score(DATA["dev"])["las"] > 65
    text = "The baker doesn't sleep. " + "the dog " * 300
    assert "NE=B-NAME" in rows(parsed(model, tmp_path, text, confidence=True))[1][9]
    assert_valid(tmp_path / "out")
    given = write(
        tmp_path, "in.conllu", "1\tThe\t_\tVERB\t_\t_\t0\t_\t_\t_\n2\tdog" + "\t_" * 8 + "\n\n"
    )
    model.predict_file(given, tmp_path / "out", keep_labels=True)
    assert [row[6] for row in rows((tmp_path / "out").read_text())] == ["0", "1"]
    np.testing.assert_array_equal(
        api.train(**model.settings | {"out": None}).weights, model.weights
    )


def test_a_warm_start_grows_the_layers(pipeline, tmp_path):
    new = write(
        tmp_path,
        "new.conllu",
        "1\tZorp\t_\tSYM\tZ\t_\t2\tvocative\t_\t_\n2\tgo\t_\tVERB\tVB\t_\t0\troot\t_\t_\n\n" * 64,
    )
    known = write(
        tmp_path, "known.conllu", DATA["train"].read_text().partition("# sent_id = train-30")[0]
    )
    model = api.train(warm_start=pipeline, train=[new, known], epochs=12, progress="none")
    assert [(w["upos"], w["deprel"]) for w in model.predict([["Zorp", "go"]])[0]] == [
        ("SYM", "vocative"),
        ("VERB", "root"),
    ]
    assert model.score(DATA["dev"])["upos"] > 70


def test_trials_and_plans_share_and_count_the_vectors(tiny, tmp_path, capsys):
    keys = DATA | {"model": "chain", "encoder": tiny, "epochs": 2, "progress": "lines"}
    api.experiment(**keys, vary={"learning_rate": [0.01]}, folds=2, out=tmp_path)
    assert capsys.readouterr().out.count("2 of 2 blocks of vectors were new") == 1
    call_command("plan", "--model", "pipeline", "--encoder", tiny, *FLAGS, "--json")
    plan = json.loads(capsys.readouterr().out)
    assert plan["disk_bytes"] > 128 * plan["words"]
    assert plan["memory_per_node_bytes"] > 8e8


def test_a_model_refuses_another_encoder_and_finds_a_moved_one(pipeline, tiny, other, tmp_path):
    with pytest.raises(InputError, match="not the weights of"):
        api.load(pipeline, encoder=other)
    moved = api.load(pipeline, encoder=shutil.copytree(tiny, tmp_path / "moved"))
    assert moved.annotate("The dog barks.") == api.load(pipeline).annotate("The dog barks.")


def test_an_unknown_script_is_trained_without_it(tiny, caplog):
    words = [
        ["".join(chr(0x2C80 + ord(letter) % 32) for letter in word) for word in each]
        for each in column("train", "form")
    ]
    keys = {"model": "chain", "train": (words, NAMES), "epochs": 2, "progress": "none"}
    np.testing.assert_array_equal(
        api.train(**keys, encoder=tiny).weights, api.train(**keys).weights
    )
    assert "does not know the script" in caplog.text


def test_what_cannot_work_gets_one_message(tiny, tmp_path):
    pickled = shutil.copytree(tiny, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    cases = [
        ({"encoder": pickled}, "no model.safetensors"),
        ({"encoder": "/no/such/folder"}, "is no folder"),
        ({"model": "beam-tagger"}, "`encoder` is a setting of .*chain.*trains beam-tagger"),
        ({"learner": "sgd"}, "Use `learner` adam"),
        *([] if torch.cuda.is_available() else [({"device": "cuda"}, "finds no GPU")]),
    ]
    for keys, message in cases:
        with pytest.raises(InputError, match=message):
            api.train(**{"model": "chain", "encoder": tiny} | DATA | keys)


def test_without_the_flag_nothing_imports_torch(tmp_path):
    script = "from hpcstruct import api; import sys; api.train(model='chain', epochs=1); "
    script += "assert 'torch' not in sys.modules"
    assert launch(["-c", script], cwd=tmp_path).returncode == 0


def test_a_real_encoder_finds_entities_that_a_linear_chain_misses():
    name, data = "sentence-transformers/all-MiniLM-L6-v2", {"progress": "none", "model": "chain"}
    try:
        call_command("fetch", "--encoder", name)
    except InputError as error:
        pytest.skip(f"needs {name}: {error}")
    train, dev = corpus_path("wikigold/test.txt"), corpus_path("wikigold/dev.txt")
    plain, encoded = (
        api.train(train=train, **data, **keys).score(dev)["f1"]
        for keys in ({}, {"encoder": name, "epochs": 8})
    )
    assert encoded > plain + 10
