"""Killing training at random moments, and checking that nothing is lost. Linux only."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import harness
from hpcstruct.formats.hdf5 import read_tree

MOMENTS = ("training", "writing", "loading", "training", "writing", "starting")
RANKS = (1, 1, 1, 2, 2, 2, 3)
ENCODED = "encoded"
_LIKE_SCORE = 3.0
_KILLS_PER_RUN = 6
_TIMEOUT_SECONDS = 240


def kill_repeatedly(
    job: list[object], scratch: Path, kills: int, seed: int = 0, is_exact: bool = True
) -> Counter[str]:
    """Kill and resume runs of `job`, each time on another number of ranks, and count events.

    Raises AssertionError unless every run ends exactly as an uninterrupted one does or, without
    `is_exact`, with about its dev score. A kill while loading needs `--encoded` in the job.
    """
    reference, out = scratch / "uninterrupted", scratch / "killed"
    whole = harness.train(reference, *job)
    mean_life = sum(line["train_seconds"] for line in whole.metrics) / _KILLS_PER_RUN
    loading_seconds = sum(map(float, re.findall(r"loaded in ([\d.]+) s", whole.log)))
    chance, counts, ranks = random.Random(seed), Counter[str](), 1
    while True:
        ranks = chance.choice([other for other in RANKS if other != ranks])
        moment = MOMENTS[counts["kills"] % len(MOMENTS)] if counts["kills"] < kills else None
        line = harness.command_line(
            "train", *job, "--out", out, "--checkpoint-every", mean_life / 2, ranks=ranks
        )
        delay = chance.uniform(0, 1 if moment == "starting" else 3 * mean_life)
        saved, covered = _saved_progress(out)
        if moment == "loading":
            shutil.rmtree(scratch / ENCODED, ignore_errors=True)
            delay = chance.uniform(0, loading_seconds)
        was_killed = _run_until_killed(line, out, moment, delay)
        now_saved, now_covered = _saved_progress(out)
        assert now_saved >= saved, f"the checkpoint went back from {saved} to {now_saved}"
        assert now_covered[: len(covered)] == covered, "the metrics of a saved epoch changed"
        if was_killed:
            counts["kills"] += 1
            counts["kills while loading"] += any(scratch.glob(f"{ENCODED}/*/scratch"))
            counts["kills in mid-write"] += bool(_partial_files(out))
            counts["kills that left a mid-epoch checkpoint"] += now_saved[1] > 0
            continue
        if is_exact:
            assert_same_run(out, reference)
        else:
            _assert_as_good(out, reference)
        counts[f"runs finished with {'identical weights' if is_exact else 'like scores'}"] += 1
        if counts["kills"] == kills:
            return counts
        shutil.rmtree(out)


def kill_workflow(job: list[object], scratch: Path, kills: int, seed: int = 0) -> int:
    """As `kill_repeatedly`, for a job of several runs. Returns how often it came to its end."""
    whole = harness.train(scratch / "uninterrupted", *job, ranks=2)
    wanted = read_tree(whole.out / "model.h5", "model")
    chance, out, log, finished = random.Random(seed), scratch / "killed", scratch / "log", 0
    while True:
        flags = "--out", out, "--checkpoint-every", 0.1
        line = harness.command_line("train", *job, *flags, ranks=chance.choice((1, 1, 2, 2, 3)))
        with log.open("w") as file:
            process = subprocess.Popen(
                line, stdin=subprocess.DEVNULL, stdout=file, stderr=file, text=True
            )
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        # One kill in five falls before the runs have begun.
        while kills % 5 and process.poll() is None and "to do" not in log.read_text():
            assert time.monotonic() < deadline, f"the run hangs:\n{log.read_text()}"
            time.sleep(0.01)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(chance.uniform(0, whole.seconds / 5) if kills else _TIMEOUT_SECONDS)
        kill_job(process)
        said = log.read_text()
        assert process.returncode in (0, -signal.SIGKILL) and "warning:" not in said, said
        if process.returncode:
            assert kills, f"the run hangs:\n{said}"
            kills -= 1
            continue
        found, finished = read_tree(out / "model.h5", "model"), finished + 1
        assert found["weights"].tobytes() == wanted["weights"].tobytes(), "the models differ"
        assert found["training"]["dev"] == wanted["training"]["dev"], "the scores differ"
        if not kills:
            return finished
        shutil.rmtree(out)


def assert_same_run(out: Path, reference: Path) -> None:
    """Check that two runs have the same weights, learner state and dev scores by epoch."""
    models, states = (
        [read_tree(folder / f"{kind}.h5", kind) for folder in (out, reference)]
        for kind in ("model", "checkpoint")
    )
    assert models[0]["weights"].tobytes() == models[1]["weights"].tobytes(), "the models differ"
    np.testing.assert_equal(states[0]["strategy"], states[1]["strategy"])
    found, expected = ([(m["epoch"], m["dev"]) for m in _metrics(f)] for f in (out, reference))
    assert found == expected, "the metrics differ"
    assert not _partial_files(out), "a partial file was left"


def _assert_as_good(out: Path, reference: Path) -> None:
    found, expected = ([list(m["dev"].values())[-1] for m in _metrics(f)] for f in (out, reference))
    assert len(found) == len(expected), "the number of epochs differs"
    assert max(found) > max(expected) - _LIKE_SCORE, f"{found} is far below {expected}"


def descendants(process_id: int) -> list[int]:
    """A process and all that it started. Its process group would miss a launcher's ranks."""
    family = [process_id]
    for member in family:
        with contextlib.suppress(OSError):  # A process may end while it is being read.
            for children in Path(f"/proc/{member}/task").glob("*/children"):
                family += map(int, children.read_text().split())
    return family


def kill_job(process: subprocess.Popen[str]) -> None:
    """SIGKILL a job's processes, and remove the memory files that MPICH then leaves."""
    if process.poll() is not None:
        return
    family, leftovers = descendants(process.pid), set()
    for member in reversed(family):
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGSTOP)  # Freeze the job while its maps are read.
    for member in family:
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{member}/maps").read_text()
            leftovers |= set(re.findall(r"/dev/shm/mpich_\S+$", maps, re.MULTILINE))
    for member in reversed(family):
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGKILL)
    process.wait()
    for path in leftovers:
        Path(path).unlink(missing_ok=True)


def _run_until_killed(line: list[str], out: Path, moment: str | None, delay: float) -> bool:
    """False if the run finished first. With no `moment` it is left to finish."""
    log = out.with_suffix(".log")
    is_new = not (out / "metrics.jsonl").exists()
    # A write is under way once it has begun the arrays, or anything at all of a tiny model.
    least_bytes = min((out.parent / "uninterrupted/model.h5").stat().st_size // 4, 1 << 16)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with log.open("w") as file:
        process = subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stdout=file, stderr=file, text=True
        )

    def goes_on() -> bool:
        assert time.monotonic() < deadline, f"the run hangs:\n{log.read_text()}"
        time.sleep(0.003)
        return process.poll() is None

    def has_begun() -> bool:
        if moment == "loading":
            return log.read_text().startswith("Training")
        if is_new:
            return (out / "metrics.jsonl").exists()
        return re.search("^(Resuming|epoch)", log.read_text(), re.MULTILINE) is not None

    try:
        while moment != "starting" and goes_on() and not has_begun():
            pass
        time.sleep(delay if moment else 0)
        while moment == "writing" and goes_on() and not _partial_files(out, least_bytes):
            pass
        while moment is None and goes_on():
            pass
    finally:
        kill_job(process)
    said = log.read_text()
    assert process.returncode in (0, -signal.SIGKILL) and "warning:" not in said, said
    return process.returncode != 0


def _partial_files(out: Path, least_bytes: int = 0) -> set[Path]:
    found = set()
    for path in out.glob(".*.partial"):
        with contextlib.suppress(FileNotFoundError):
            found |= {path} if path.stat().st_size >= least_bytes else set()
    return found


def _saved_progress(out: Path) -> tuple[tuple[int, int], list[dict[str, object]]]:
    """The epochs and steps that the newest checkpoint covers, and their lines of metrics."""
    for name in ("checkpoint.h5", "checkpoint.previous.h5"):
        if (out / name).exists():
            checkpoint = read_tree(out / name, "checkpoint")
            epochs = len(checkpoint["history"]["metrics"])
            return (epochs, checkpoint["strategy"].get("position", 0)), _metrics(out)[:epochs]
    return (0, 0), []


def _metrics(out: Path) -> list[dict[str, object]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
