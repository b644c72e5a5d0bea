"""Training that starts from a stored model."""

import shutil

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.kills import assert_same_run
from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.api import softmax
from tests.api.samples import column, fields
from tests.models.lattice.test_model import blocks_of_three_labels
from tests.models.sequences.samples import write
from tests.support import SAMPLE, TWO_NODES, call_command, launch, model_weights

TEXT_MODELS = ["beam-tagger", "chain", "beam-parser", "graph-parser"]
QUIET = {"progress": "none"}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """Each text model's run on the sample, and `new.conllu`, with a new word, tag and relation."""
    folder = tmp_path_factory.mktemp("old")
    for model in TEXT_MODELS:
        api.train(model=model, epochs=3, out=folder / model, **QUIET)
    rows = ["\t".join([str(n), *word.values()]) for n, word in enumerate(fields("dev")[0], 1)]
    root = 1 + column("dev", "head")[0].index("0")
    rows.append(f"{len(rows) + 1}\t:-)\t:-)\tSMILEY\t_\t_\t{root}\tmood\t_\t_\n\n")
    write(folder, "new.conllu", "\n".join(rows) * 6 + (SAMPLE / "dev.conllu").read_text())
    return folder


@pytest.mark.parametrize("model", TEXT_MODELS)
def test_new_words_and_labels_are_learnt_and_old_ones_kept(old, model):
    settings = {"train": old / "new.conllu", "epochs": 8, "batch_size": 2, **QUIET}
    warm, cold = api.train(warm_start=old / model, **settings), api.train(model=model, **settings)
    last = warm.predict(old / "new.conllu")[0][-1]
    assert last == "SMILEY" if isinstance(last, str) else last[1] == "mood"
    on_old_data = [min(each.score(SAMPLE / "train.conllu").values()) for each in (warm, cold)]
    assert on_old_data[0] > on_old_data[1] + 5


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "beam-tagger", "max_step": 1e-9},
        {"model": "graph-parser", "max_step": 1e-9},
        {"model": "chain", "gain": 1e-12},
        {"model": "chain", "learner": "lbfgs", "c2": 1e9},
    ],
)
def test_without_real_steps_the_old_model_comes_out(old, settings):
    path, data = old / settings["model"], SAMPLE / "train.conllu"
    warm = api.train(warm_start=path, train=data, epochs=1, **settings, **QUIET)
    assert warm.predict(SAMPLE / "dev.conllu") == api.load(path).predict(SAMPLE / "dev.conllu")


def test_the_penalty_pulls_towards_the_old_weights(tmp_path):
    before = softmax.train(learner="lbfgs", epochs=5, out=tmp_path).weights.astype(float)
    inputs, answers = softmax.DATA[0][:20], [(y + 1) % 4 for y in softmax.DATA[1][:20]]

    def objective(weights):
        pairs = zip(inputs, answers, strict=True)
        loss = sum(softmax.Softmax().gradient(x, y, weights)[0] for x, y in pairs)
        return loss + 2 * np.sum((weights - before) ** 2)

    settings = {"train": (inputs, answers), "warm_start": tmp_path, "c2": 2}
    wanted = minimize(objective, before).x
    found = softmax.train(epochs=100, tolerance=0, **settings).weights
    np.testing.assert_allclose(found, wanted, atol=2e-3)
    descent = {"learner": "sgd", "batch_size": 20, "gain": 0.008, "schedule": "fixed"}
    found = softmax.train(epochs=120, **descent, **settings).weights
    np.testing.assert_allclose(found, wanted, atol=2e-3)
    with pytest.raises(InputError, match="has 32 weights, but the structure has 40"):
        softmax.train(softmax.Softmax(classes=5), **settings)


def test_a_lattice_learns_a_new_label(tmp_path):
    arrays = blocks_of_three_labels(8, 0)
    grids, labels = ([a for name, a in arrays.items() if name[0] == kind] for kind in "Xy")
    merged = [np.where(each == 7, -1, each) for each in labels]
    before = api.train(model="lattice", train=(grids, merged), epochs=8, out=tmp_path, **QUIET)
    same = api.train(warm_start=tmp_path, train=(grids, merged), epochs=2, c2=1e9, **QUIET)
    np.testing.assert_allclose(same.weights, before.weights, atol=1e-4)
    warm = api.train(warm_start=tmp_path, train=(grids, labels), epochs=10, **QUIET)
    assert warm.score((grids, labels))["accuracy"] > 90 > before.score((grids, labels))["accuracy"]


def test_two_nodes_stop_and_resume_to_the_weights_of_one_process(old, tmp_path):
    data = ["--train", str(old / "new.conllu"), "--dev", str(SAMPLE / "dev.conllu")]
    runs = {
        tmp_path / model: ["--warm-start", str(old / model), *data, "--epochs", "2"]
        for model in TEXT_MODELS
    }
    commands = [[*flags, "--batch-size", "4", "--out", str(out)] for out, flags in runs.items()]
    program = (
        "from hpcstruct import command, train\n"
        f"for flags in {commands}:\n"
        "    assert command.run(train.main, [*flags, '--time-budget', '0']) == 75\n"
        "    assert command.run(train.main, flags) == 0\n"
    )
    done = launch(["-c", program], ranks=2, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    for out, flags in runs.items():
        call_command("train", *flags, "--batch-size", 4, "--out", out / "alone")
        assert_same_run(out, out / "alone")


def test_a_run_resumes_only_from_the_same_model(old, tmp_path):
    flags = "--train", old / "new.conllu", "--out", tmp_path / "run", "--warm-start"
    call_command("train", *flags, old / "chain", "--epochs", 1)
    first = model_weights(tmp_path / "run")
    moved = shutil.copy(old / "chain/model.h5", tmp_path / "moved.h5")
    assert call_command("train", *flags, moved, "--epochs", 2) == 0
    assert not np.array_equal(model_weights(tmp_path / "run"), first)
    api.train(model="chain", epochs=1, **QUIET).save(moved)
    with pytest.raises(InputError, match="--warm-start has changed"):
        call_command("train", *flags, moved, "--epochs", 3)


def test_settings_carry_over(tmp_path):
    template = write(tmp_path, "template", "U:%x[0,0]\n")
    chosen = {"label": "xpos", "pairs": "all", "beam": 2, "margin": 5.0, "learner": "perceptron"}
    api.train(model="beam-tagger", template=template, out=tmp_path, epochs=1, **chosen, **QUIET)
    job = {"warm_start": tmp_path, "train": SAMPLE / "dev.conllu", "epochs": 1, **QUIET}
    api.train(template=template, input_columns="form", **job)
    (tmp_path / "template").unlink()
    assert api.train(**job).settings.items() >= chosen.items()
    changed = api.train(beam=3, learner="mira", **job).settings
    assert (changed["beam"], changed["margin"]) == (3, 1.0)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("chain", ["--model", "beam-tagger"], "cannot turn it into beam-tagger"),
        ("chain", ["--label", "xpos"], "--label is xpos, but .* Remove --label"),
        ("chain", ["--template", "template"], "trained with other templates"),
        ("chain", ["--train", "items"], "the model takes CoNLL-U, column files"),
        ("chain", ["--out", "OLD"], "which this run would replace"),
        ("graph-parser", ["--order", 1], "--order is 1, but .* with 2"),
        ("beam-parser", ["--learner", "sgd"], "sgd cannot train beam-parser"),
        ("new.conllu", [], r"new\.conllu: "),
        ("missing", [], "missing: "),
    ],
)
def test_bad_use_is_refused(old, tmp_path, monkeypatch, model, flags, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "template", "U:%x[0,0]\n")
    write(tmp_path, "items", "@weight:2\nA\tw=a\n")
    flags = [old / model if flag == "OLD" else flag for flag in flags]
    with pytest.raises(InputError, match=message):
        call_command("train", "--warm-start", old / model, "--train", old / "new.conllu", *flags)


def test_the_sample_does_not_stand_in_for_new_data(old):
    with pytest.raises(InputError, match="No training data is named"):
        call_command("train", "--warm-start", old / "chain")
