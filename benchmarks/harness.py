"""Helpers that run hpcstruct's commands, read their output files and print tables."""

import contextlib
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
RELEASE = "8b71001"
"""The commit of the last release."""
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hpcstruct-benchmarks")
TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2", "UCX_TLS": "tcp,self"}
"""Makes MPICH split this machine into two nodes that talk over TCP on loopback."""
_SCRATCH = tempfile.TemporaryDirectory()
_BESIDE_PYTHON = Path(sys.executable).parent / "mpirun"
MPIRUN = str(_BESIDE_PYTHON) if _BESIDE_PYTHON.exists() else "mpirun"
# An installed package has its bytecode, so the commands that are timed should have theirs.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def corpus(name: str) -> Path:
    path = Path(os.environ.get("HPCSTRUCT_DATA", "data"), name)
    if not path.exists():
        sys.exit(f"{path} is missing. Set HPCSTRUCT_DATA to the folder of the corpora.")
    return path


def release_env() -> dict[str, str]:
    """The `env` under which `run` and `train` use the last release, which git extracts once."""
    folder = CACHE / RELEASE
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            archive, files = Path(work, "release.tar"), Path(work, "files")
            subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, RELEASE], check=True)
            shutil.unpack_archive(archive, files)
            files.rename(folder)
    # Without a safe path, Python would prefer a package in the working directory.
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def command_line(name: str, *arguments: object, ranks: int = 1) -> list[str]:
    launcher = [MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "-m", f"hpcstruct.{name}", *map(str, arguments)]


def run(name: str, *arguments: object, ranks: int = 1, env: dict[str, str] | None = None) -> str:
    """The command's standard output. A failure ends the benchmark."""
    line = command_line(name, *arguments, ranks=ranks)
    done = subprocess.run(line, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(line)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Run:
    """A finished training command; `seconds` is its whole wall time."""

    out: Path
    seconds: float
    log: str
    metrics: list[dict[str, Any]]
    peak_bytes: int
    env: dict[str, str] | None

    @property
    def epoch_seconds(self) -> float:
        return statistics.mean(line["train_seconds"] for line in self.metrics)

    def score(self, gold: Path, *flags: object) -> dict[str, float]:
        """Predict the gold file's labels and evaluate them."""
        predicted = self.out / f"predicted-{gold.name}"
        run("predict", self.out / "model.h5", gold, "-o", predicted, env=self.env)
        return json.loads(run("evaluate", gold, predicted, "--json", *flags))


def train(
    out: Path,
    *arguments: object,
    ranks: int = 1,
    env: dict[str, str] | None = None,
    watch: bool = False,
) -> Run:
    """Train from scratch. With `watch`, also sample the job's memory to find its peak."""
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            run, "train", *arguments, "--out", out, "--fresh", ranks=ranks, env=env
        )
        while watch and not wait([running], timeout=0.2).done:
            peak = max(peak, _memory_below(os.getpid()))
        log = running.result()
    seconds = time.perf_counter() - started
    lines = (out / "metrics.jsonl").read_text().splitlines()
    return Run(out, seconds, log, [json.loads(line) for line in lines], peak, env)


@functools.cache
def default_pipeline(train_file: str, dev: str | None) -> Path:
    """The benchmarks of one command share it."""
    job = {"model": "pipeline", "train": train_file} | ({"dev": dev} if dev else {})
    return train(Path(tempfile.mkdtemp(dir=_SCRATCH.name)), *flags_of(job), ranks=2).out


def flags_of(settings: dict[str, Any]) -> list[object]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def _memory_below(pid: int) -> int:
    """Bytes of PSS in a process's descendants. RSS would count shared pages once per rank."""
    total = 0
    with contextlib.suppress(OSError):  # A process may end while it is being read.
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                summary = Path(f"/proc/{child}/smaps_rollup").read_text()
                total += 1024 * sum(map(int, re.findall(r"^Pss: +(\d+)", summary, re.MULTILINE)))
                total += _memory_below(int(child))
    return total


def sentences_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").strip("\n").split("\n\n")


def write_sentences(path: Path, sentences: list[str]) -> Path:
    path.write_text("\n\n".join(sentences) + "\n\n", encoding="utf-8")
    return path


def first_sentences(source: Path, count: int, target: Path) -> Path:
    return write_sentences(target, sentences_of(source)[:count])


def median_and_range(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def median_ratio(tops: list[float], lows: list[float]) -> float:
    return statistics.median(top / low for top, low in zip(tops, lows, strict=True))


def table(header: list[str], rows: list[list[object]]) -> None:
    """Print a Markdown table after a blank line."""
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
