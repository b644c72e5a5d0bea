"""Files as a release wrote them, which every later release must open. Never write them again.

A folder for each format version has jobs and their data. For each job it has a checkpoint from
mid-run, the finished model, and that model's predictions. To add a job, write its NAME.toml and
run `python -m tests.stored.store FOLDER`.
"""

import contextlib
import lzma
import shutil
import sys
import tomllib
from pathlib import Path

from hpcstruct.formats.hdf5 import read_tree
from tests.support import call_command


def unseen_data(job):
    train = Path(tomllib.loads(job.read_text())["train"])
    return job.with_name(f"unseen{train.suffix}")


def predictions(job):
    return job.with_suffix(f".predicted{unseen_data(job).suffix}")


def predict_raw(model, text, output):
    assert call_command("predict", model, text, "--format", "raw", "--offsets", "-o", output) == 0


def is_in_mid_run(checkpoint):
    if "stages" in checkpoint:
        saved = checkpoint["stages"]
        is_finished = checkpoint["history"]["converged"]
        return "tagger" in saved.get("models", saved.get("results", {})) and not is_finished
    is_half_done = len(checkpoint["history"]["metrics"]) >= checkpoint["settings"]["epochs"] // 2
    return is_half_done and checkpoint["strategy"].get("position") != 0


def store(job):
    """From the job's folder, since the files record the paths that they were given."""
    out = Path("run")
    while call_command("train", job, "--out", out, "--time-budget", 0) == 75:
        if is_in_mid_run(read_tree(out / "checkpoint.h5", "checkpoint")):
            break
    packed = lzma.compress((out / "checkpoint.h5").read_bytes())
    job.with_suffix(".checkpoint.h5.xz").write_bytes(packed)
    call_command("train", job, "--out", out)
    shutil.copy(out / "model.h5", job.with_suffix(".model.h5"))
    call_command("predict", out, unseen_data(job), "-o", predictions(job))
    if job.stem == "pipeline":
        predict_raw(out, "unseen.raw", "pipeline.raw.conllu")
    shutil.rmtree(out)


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        for each in sorted(Path().glob("*.toml")):
            if not each.with_suffix(".model.h5").exists():
                store(each)
