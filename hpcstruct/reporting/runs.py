"""What a report needs from a run's folder. It only reads, so the run may still be training."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcstruct.core import notes
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.guard import CHECKPOINT, METRICS, MODEL
from hpcstruct.core.types import Tree
from hpcstruct.formats.hdf5 import read_tree
from hpcstruct.formats.text.scanning.decoding import read_lines
from hpcstruct.training.history import History

_LARGEST = 1e100


@dataclass(frozen=True)
class Run:
    """`epochs` holds the lines of metrics.jsonl. `settings` is empty until the run first saves."""

    name: str
    epochs: list[dict[str, Any]]
    settings: Tree
    state: str

    @property
    def metric(self) -> str | None:
        """The dev score that picks the best epoch."""
        return next(reversed(self.epochs[-1]["dev"]), None) if self.epochs else None

    @property
    def best(self) -> dict[str, Any] | None:
        """The first epoch with the highest score, or the last if there are no scores."""
        if (metric := self.metric) is None:
            return self.epochs[-1] if self.epochs else None
        return max(self.epochs, key=lambda epoch: epoch["dev"].get(metric, -_LARGEST))

    @property
    def seconds(self) -> float:
        return sum(epoch["train_seconds"] for epoch in self.epochs)

    def phase_seconds(self, phase: str) -> float:
        return sum(epoch["phases"].get(phase, 0) for epoch in self.epochs)


def metrics_file(path: str) -> Path:
    return Path(path, METRICS) if os.path.isdir(path) else Path(path)


def read_runs(paths: Sequence[str]) -> list[Run]:
    """`runs/*` may name logs and other folders too: those are left out, with a warning."""
    files: dict[str, Path] = {}
    strays: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise bad_file(path, "there is no such run", "Give the folder named by train's --out")
        file = metrics_file(path)
        if file.is_file() and ".jsonl" in file.suffixes:
            files.setdefault(os.path.realpath(file), Path(os.path.abspath(file)))
        else:
            strays.append(path)
    if not files:
        cause = f"this is not a run's folder, with a {METRICS}"
        raise bad_file(strays[0], cause, "Give the folder named by train's --out")
    for path in strays:
        notes.warn(f"{path} is left out: it is not a run's folder, with a {METRICS}")
    places = [file.parent if file.name == METRICS else file for file in files.values()]
    shared = os.path.commonpath([place.parent for place in places])
    return [
        _read_run(os.path.relpath(place, shared), file)
        for place, file in zip(places, files.values(), strict=True)
    ]


def _read_run(name: str, file: Path) -> Run:
    epochs = [_read_epoch(file, n, line) for n, line in read_lines(str(file)) if line.strip()]
    epochs = [each for each in epochs if each.get("stage") == epochs[-1].get("stage")]
    if file.name != METRICS:
        return Run(name, epochs, {}, "")
    if checkpoint := _values(file.with_name(CHECKPOINT), "checkpoint"):
        settings = checkpoint["settings"]
        is_finished = History(**checkpoint["history"]).reason_to_finish(settings) is not None
        return Run(name, epochs, settings, "finished" if is_finished else "unfinished")
    if model := _values(file.with_name(MODEL), "model"):
        settings = model["training"]["settings"]
        return Run(name, epochs, settings, "finished" if len(epochs) >= settings["epochs"] else "")
    return Run(name, epochs, {}, "" if epochs else "unfinished")


def _values(file: Path, kind: str) -> Tree | None:
    try:
        return read_tree(file, kind, with_arrays=False) if file.exists() else None
    except InputError as error:
        notes.warn(f"the report does without {error}")
        return None


def _read_epoch(file: Path, number: int, line: str) -> dict[str, Any]:
    try:
        epoch = json.loads(line)
        amounts = [epoch["epoch"] - 1, epoch["train_seconds"], epoch["ranks"]]
        amounts += [*epoch["dev"].values(), *epoch["phases"].values()]
        if all(0 <= amount < _LARGEST for amount in amounts):
            if not abs(epoch.get("objective", 0)) < _LARGEST:  # The run diverged.
                del epoch["objective"]
            return epoch
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise bad_file(
        file, "this is not an epoch's metrics", "Give the file as train wrote it", number
    )
