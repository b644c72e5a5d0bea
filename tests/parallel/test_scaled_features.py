"""L-BFGS through the real command, on separable data with one huge feature that is only noise."""

import numpy as np
import pytest

from hpcstruct.models.sequences.chain.model import Chain
from tests.support import TWO_NODES, call_command, read_metrics, run_command


@pytest.fixture
def job(tmp_path):
    random = np.random.default_rng(0)
    lines = [
        f"{label}\tw={label}{random.integers(3)}\tv:{random.integers(10**7)}\n"
        + "\n" * (n % 5 == 4)
        for n, label in enumerate(random.choice(["A", "B"], 200))
    ]
    path = tmp_path / "train.crfsuite"
    path.write_text("".join(lines))
    return "--model", "chain", "--learner", "lbfgs", "--train", path, "--dev", path, "--out"


@pytest.mark.parametrize("c1", [0, 0.5])
def test_the_noise_does_no_harm(job, tmp_path, capsys, c1):
    assert call_command("train", *job, tmp_path / "run", "--c1", c1) == 0
    assert read_metrics(tmp_path / "run")[-1]["dev"]["accuracy"] == 100
    said = capsys.readouterr()
    assert "converged" in said.out
    assert "optimum" not in said.err


def test_the_scales_pass_through_checkpoints_to_other_rank_counts(job, tmp_path):
    call_command("train", *job, tmp_path / "whole", "--epochs", 6)
    call_command("train", *job, tmp_path / "parts", "--epochs", 2)
    done = run_command("train", *job, tmp_path / "parts", "--epochs", 4, ranks=3, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    call_command("train", *job, tmp_path / "parts", "--epochs", 6)
    whole, parts = (
        [line["objective"] for line in read_metrics(tmp_path / name)] for name in ("whole", "parts")
    )
    assert parts == pytest.approx(whole, rel=1e-5)


def test_a_stall_is_called_one(job, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Chain, "feature_scales", lambda *_: None)
    call_command("train", *job, tmp_path / "run")
    last, said = read_metrics(tmp_path / "run")[-1], capsys.readouterr()
    assert last["dev"]["accuracy"] < 70
    assert last["stalled"]
    assert "converged" not in said.out
    assert "short of its optimum" in said.err
