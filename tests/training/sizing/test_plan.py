import json
import re
import shlex

import pytest

from benchmarks import harness
from hpcstruct.core.errors import InputError
from hpcstruct.core.memory import format_bytes
from tests.store.tiny import SENTENCES, shrink
from tests.support import SAMPLE, call_command, corpus_path, model_weights, run_command

JOB = "--model", "beam-tagger", "--train"


def plan(capsys, *flags):
    capsys.readouterr()
    assert call_command("plan", *flags, "--json") == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("model", ["beam-tagger", "chain", "beam-parser"])
def test_training_prints_the_plan_s_estimate(tmp_path, capsys, model):
    job = "--model", model, "--train", SAMPLE / "train.conllu", "--out", tmp_path / "out"
    found = plan(capsys, *job)
    assert not (tmp_path / "out").exists()
    call_command("train", *job, "--epochs", 1)
    said = capsys.readouterr().out
    assert f"memory: about {format_bytes(found['memory_per_node_bytes'])} a node" in said
    assert f"{found['words']:,} words" in said
    assert found["weights"] == len(model_weights(tmp_path / "out"))
    assert found["disk_bytes"] > sum(path.stat().st_size for path in tmp_path.glob("out/*"))


def test_a_sample_projects_the_words_and_weights_of_the_whole(tmp_path, capsys, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr("hpcstruct.training.sizing.planning.COUNTED_WORDS", 800)
    monkeypatch.setattr("hpcstruct.training.sizing.planning.SAMPLED_WORDS", 600)
    found = plan(capsys, *JOB, SAMPLE / "train.conllu")
    call_command("train", *JOB, SAMPLE / "train.conllu", "--epochs", 1, "--out", tmp_path)
    words = int(re.search(r"([\d,]+) words", capsys.readouterr().out)[1].replace(",", ""))
    assert found["sampled_words"] < 0.6 * words
    assert found["words"] == pytest.approx(words, rel=0.1)
    assert found["weights"] == pytest.approx(len(model_weights(tmp_path)), rel=0.2)


def test_it_ends_with_a_quoted_sbatch_line_and_starts_no_mpi(tmp_path):
    (data := tmp_path / "it's $(data)").write_text("".join(SENTENCES))
    done = run_command("plan", *JOB, data, "--ranks", 8, "--nodes=2", env={"MPI4PY_LIBMPI": "none"})
    assert done.returncode == 0, done.stderr
    line = shlex.split(done.stdout.splitlines()[-1])
    assert line[:4] == ["sbatch", "--nodes=2", "--ntasks-per-node=4", "--ntasks=8"]
    assert line[6:] == ["slurm/multi-node.sbatch", *JOB, str(data)]
    assert "projected" in done.stdout


def test_a_pipe_cannot_be_planned():
    with pytest.raises(InputError, match="cannot sample a pipe"):
        call_command("plan", *JOB, "-")


def test_images_and_a_single_sentence_are_planned(tmp_path, capsys):
    assert plan(capsys, "--model", "lattice", "--train", "shapes:dev")["words"] == 10 * 64 * 64
    (data := tmp_path / "one").write_text(SENTENCES[0])
    assert plan(capsys, *JOB, data, "--encoded", tmp_path / "store")["weights"] > 0


def test_a_pipeline_s_time_and_peak_are_near_the_measured_ones(tmp_path, capsys):
    """The bounds on the time are wide, as other tests share the machine."""
    job = "--model", "pipeline", "--train", corpus_path("hu_szeged/train.conllu")
    found, many = plan(capsys, *job), plan(capsys, *job, "--ranks", 12)
    run = harness.train(tmp_path, *job, watch=True)
    assert 0.6 < found["memory_per_node_bytes"] / run.peak_bytes < 1.8
    assert 0.3 < many["one_rank_seconds"] / run.seconds < 3
    assert many["command_seconds"] < many["one_rank_seconds"] / 1.5
    assert 4 <= many["useful_ranks"] < 64
