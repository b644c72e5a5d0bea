import io
import json
from types import SimpleNamespace

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.parallel.minibatch import strategy as minibatch
from hpcstruct.runs import progress
from hpcstruct.training.sizing import estimate
from tests.support import SAMPLE, call_command, model_weights, read_metrics, run_command

TAGGER = ["--model", "beam-tagger", "--train", SAMPLE / "train.conllu"]


def test_no_arguments_train_on_the_sample_and_say_what_to_do_next(tmp_path):
    done = run_command("train", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for fact in (
        "2 ranks on 1 node",
        "150 sentences",
        "memory:",
        "runs/sample/model.h5",
        "--train",
    ):
        assert fact in done.stdout
    assert "\r" not in done.stdout
    assert max(line["dev"]["uas"] for line in read_metrics(tmp_path / "runs/sample")) > 70


def test_the_best_epoch_is_kept_and_patience_stops_the_run(tmp_path, capsys):
    dev = SAMPLE / "dev.conllu"
    call_command("train", *TAGGER, "--dev", dev, "--epochs", 99, "--patience", 2, "--out", tmp_path)
    assert "has not improved for 2 epochs" in capsys.readouterr().out
    call_command("train", *TAGGER, "--dev", dev, "--epochs", 99, "--patience", 2, "--out", tmp_path)
    assert "Raising --patience continues it" in capsys.readouterr().out
    scores = [line["dev"]["accuracy"] for line in read_metrics(tmp_path)]
    best = int(np.argmax(scores)) + 1
    assert len(scores) == best + 2
    call_command("train", *TAGGER, "--epochs", best, "--out", tmp_path / "short")
    np.testing.assert_array_equal(model_weights(tmp_path), model_weights(tmp_path / "short"))
    call_command("predict", tmp_path / "model.h5", dev, "-o", tmp_path / "tagged")
    capsys.readouterr()
    call_command("evaluate", dev, tmp_path / "tagged", "--json")
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(max(scores), abs=0.005)


def test_prediction_on_several_ranks_keeps_the_order(tmp_path):
    call_command("train", *TAGGER, "--epochs", 1, "--out", tmp_path)
    sample = (SAMPLE / "train.conllu").read_text()
    (tmp_path / "big").write_text("".join(f"# copy {copy}\n{sample}" for copy in range(20)))
    call_command("predict", tmp_path, tmp_path / "big", "-o", tmp_path / "alone")
    done = run_command("predict", tmp_path, tmp_path / "big", ranks=3)
    assert done.stdout == (tmp_path / "alone").read_text()


@pytest.mark.parametrize(
    ("ranks", "is_crowded", "waiting", "is_advised"),
    [(2, False, 9, True), (2, False, 1, False), (2, True, 9, False), (1, False, 9, False)],
)
def test_idle_ranks_get_advice(
    tmp_path, capsys, monkeypatch, ranks, is_crowded, waiting, is_advised
):
    def advice(strategy, seconds):
        assert seconds["decoding"] > 0
        strategy.team = SimpleNamespace(size=ranks)
        return advise(strategy, {"decoding": 5, "waiting": waiting, "updating": 1})

    advise = minibatch.Minibatch.advice
    monkeypatch.setattr(minibatch.Minibatch, "advice", advice)
    monkeypatch.setattr(minibatch, "ranks_outnumber_cores", lambda: is_crowded)
    call_command("train", *TAGGER, "--epochs", 1, "--out", tmp_path)
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert ("67% of their time" in last_line and "--parallel lockfree" in last_line) == is_advised
    assert ("--batch-size" in last_line) == is_advised


def test_patience_without_dev_data_gets_a_warning(tmp_path, capsys):
    call_command("train", *TAGGER, "--epochs", 1, "--patience", 1, "--out", tmp_path)
    assert "--patience does nothing without --dev" in capsys.readouterr().err


def test_a_job_too_big_for_the_node_is_refused_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "node_memory", lambda: 10**6)
    with pytest.raises(InputError, match=r"needs about .* but may use 1 MB"):
        call_command("train", *TAGGER, "--out", tmp_path)
    assert not (tmp_path / "model.h5").exists()


@pytest.mark.parametrize(("style", "ending"), [("lines", "left\n"), ("bar", "left")])
def test_progress_gives_a_rate_and_the_time_left(monkeypatch, style, ending):
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 0, 0, 10]).__next__)
    stream = io.StringIO()
    shown = progress.Progress(style, stream=stream)
    shown.begin("epoch 1/2", 1000, "examples")
    shown.update(0)
    shown.update(250)
    monkeypatch.undo()
    assert stream.getvalue().endswith(f"25.0 examples/s, 00:30 {ending}")
