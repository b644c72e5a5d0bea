"""Today's code on the files of earlier releases; see store.py."""

import lzma
from pathlib import Path

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.core.migrations import ABSENT_MEANS
from hpcstruct.core.options import Option
from hpcstruct.formats.hdf5 import VERSION, read_tree
from hpcstruct.learners import LEARNERS
from hpcstruct.models import MODELS
from hpcstruct.models.lattice import model as lattice
from hpcstruct.models.sequences.features.templates import builtin
from hpcstruct.models.trees.beam_parser import feature_sets as stack_feature_sets
from hpcstruct.models.trees.beam_parser import model as beam_parser
from hpcstruct.models.trees.graph_parser import templates as tree_templates
from hpcstruct.training.job import catalogue
from hpcstruct.training.job import job as jobs
from tests.stored.store import is_in_mid_run, predict_raw, predictions, unseen_data
from tests.support import call_command, model_weights, read_metrics

FOLDER = Path(__file__).parent
JOBS = sorted(FOLDER.glob("version-*/*.toml"))
each_job = pytest.mark.parametrize("job", JOBS, ids=lambda job: f"{job.parent.name}/{job.stem}")


def stored_model(job):
    return read_tree(job.with_suffix(".model.h5"), "model")


def unpack_checkpoint(job, out):
    packed = job.with_suffix(".checkpoint.h5.xz").read_bytes()
    (out / "checkpoint.h5").write_bytes(lzma.decompress(packed))
    return read_tree(out / "checkpoint.h5", "checkpoint")


def contents(path):
    if path.suffix != ".npz":
        return path.read_bytes()
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


@pytest.fixture
def later_release(monkeypatch):
    """Other presets, other built-in features, and a job key that older runs lack."""
    learners = {"chain": "perceptron", "lattice": "sgd"}

    def preset(model):
        tuned = {"epochs": 1, "min_count": 2, "max_step": 0.001, "c2": 9.0, "warmth": 1.0}
        return {"learner": learners.get(model.name, "perceptron"), **tuned}

    monkeypatch.setattr(jobs, "_read_preset", preset)
    added = Option("warmth", float, 3.0, "")
    monkeypatch.setitem(ABSENT_MEANS, "warmth", 0.0)
    monkeypatch.setattr(catalogue, "JOB_OPTIONS", (*catalogue.JOB_OPTIONS, added))
    monkeypatch.setattr(builtin, "_WORD", "x0 lower-3 suffix2:0")
    sets = stack_feature_sets.FEATURE_SETS
    monkeypatch.setitem(sets, "rich", sets["paper"])
    monkeypatch.setattr(beam_parser, "_WEIGHTS_PER_ROOT_WORD", 1 << 10)
    monkeypatch.setitem(tree_templates._TEMPLATES, "arc", "h.word d.word, h.tag d.tag")
    monkeypatch.setattr(lattice, "SEARCH_SWEEPS", 3)


def test_every_version_model_and_learner_is_stored():
    assert {job.parent.name for job in JOBS} == {f"version-{n + 1}" for n in range(VERSION)}
    on_encoder = FOLDER.glob("version-*/encoder/*.toml")  # tests/encoder opens these.
    settings = [stored_model(job)["training"]["settings"] for job in [*JOBS, *on_encoder]]
    assert {each["model"] for each in settings} == set(MODELS)
    assert {each["learner"] for each in settings} == set(LEARNERS)


@each_job
def test_a_model_predicts_what_it_did(job, tmp_path, later_release):
    model, output = job.with_suffix(".model.h5"), tmp_path / predictions(job).name
    assert call_command("info", model) == 0
    assert call_command("predict", model, unseen_data(job), "-o", output) == 0
    assert contents(output) == contents(predictions(job))
    if job.stem == "pipeline":
        predict_raw(model, job.with_name("unseen.raw"), output)
        assert contents(output) == contents(job.with_suffix(".raw.conllu"))


@each_job
@pytest.mark.parametrize("is_later", [False, True], ids=["today", "later"])
def test_a_checkpoint_ends_as_its_run_did(job, tmp_path, request, is_later):
    if is_later:
        request.getfixturevalue("later_release")
    checkpoint, finished = unpack_checkpoint(job, tmp_path), stored_model(job)
    assert is_in_mid_run(checkpoint)
    assert call_command("train", job, "--out", tmp_path) == 0
    covered = checkpoint.get("stages", checkpoint["history"]).get("metrics", [])
    metrics = read_metrics(tmp_path)
    assert metrics[: len(covered)] == covered
    if "stages" in checkpoint:  # The stages that had not begun follow the newer release.
        kept = max(
            each["end"] for each in finished["structure"]["models"].values() if each["first"] == 0
        )
        np.testing.assert_array_equal(model_weights(tmp_path)[:kept], finished["weights"][:kept])
        assert metrics[-1]["stage"] == "parser"
        return
    assert len(metrics) == finished["training"]["settings"]["epochs"] > len(covered)
    if finished["training"]["dev"]:  # The best epoch may have come before the checkpoint.
        assert read_tree(tmp_path / "model.h5", "model")["training"]["dev"] == pytest.approx(
            finished["training"]["dev"]
        )
        np.testing.assert_allclose(model_weights(tmp_path), finished["weights"], atol=1e-4)
        return
    # Another processor may round otherwise, so the error is weighed against the work left.
    left = np.linalg.norm(finished["weights"] - checkpoint["best_weights"])
    assert np.linalg.norm(finished["weights"] - model_weights(tmp_path)) < 0.01 * left


@each_job
def test_every_key_that_a_stored_model_lacks_has_a_migration(job):
    stored = stored_model(job)["training"]["settings"]
    options = jobs.resolve_job(str(job), {key: stored[key] for key in jobs.PARTS}).options
    lacking = [options[key] for key in options.keys() - stored.keys() - ABSENT_MEANS.keys()]
    assert [each.name for each in lacking if each.default is not None and not each.may_change] == []


def test_a_resumed_run_and_a_warm_start_keep_what_an_older_file_meant(tmp_path):
    job = FOLDER / "version-1/chain-sgd.toml"
    meant = {"refine_io": False, "prune_from": 0, "max_features": 0, "balance_recall": False}
    assert not meant.keys() & unpack_checkpoint(job, tmp_path)["settings"].keys()
    resumed = api.train(job, out=tmp_path)
    adapted = api.train(job, warm_start=job.with_suffix(".model.h5"), epochs=1)
    assert meant.items() <= resumed.settings.items() and meant.items() <= adapted.settings.items()
    assert resumed.settings["shuffle_window"] == resumed.settings["delay"] == 0
    assert not meant.items() & api.train(job, epochs=1).settings.items()


def test_a_key_added_since_has_its_migrated_value_and_cannot_change(tmp_path, later_release):
    job = FOLDER / "version-1/beam-tagger.toml"
    unpack_checkpoint(job, tmp_path)
    with pytest.raises(InputError, match=r"--warmth was 0\.0 and is now 2\.0"):
        call_command("train", job, "--out", tmp_path, "--warmth", 2)
    call_command("train", job, "--out", tmp_path)
    assert read_tree(tmp_path / "model.h5", "model")["training"]["settings"]["warmth"] == 0
