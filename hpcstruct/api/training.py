"""Training from a program, through the loop that the command uses."""

import dataclasses
import os
import signal
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcstruct.api.data import FilePath, is_path, labelled
from hpcstruct.api.predictor import Predictor
from hpcstruct.api.ranks import collectively
from hpcstruct.core.errors import InputError, Stopped
from hpcstruct.models.custom.model import OwnModel, model_class_of
from hpcstruct.models.custom.structure import Structure
from hpcstruct.mpi.team import Team
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import IN_MEMORY, Caller
from hpcstruct.training.job.job import Job, resolve_job
from hpcstruct.workflows.training import train_job


class Interruptions(StopRequest):
    def _give_up(self) -> None:
        """A notebook's kernel must outlive a second Ctrl-C."""
        raise KeyboardInterrupt


def train(job: FilePath | None = None, **settings: Any) -> Predictor:
    """Train a model, or resume the run in `out`. Without `out`, no file is written.

    `settings` are job keys, and override those of the file `job`; None leaves one as it is.
    `train` and `dev` are paths, lists of paths or data, and `model` is a name or a `Structure`.

    Under a launcher every rank must call it, and gets a predictor. Rank 0's arguments count;
    the others need only the same `Structure`.
    """
    return train_as(Caller(), job, settings)


def train_as(
    caller: Caller, job_file: FilePath | None, keys: Mapping[str, Any], with_others: bool = True
) -> Predictor:
    """`train`, for a caller that may have made its datasets already."""
    structure = keys.get("model") if isinstance(keys.get("model"), Structure) else None
    with collectively(with_others) as team:
        own = team.together(lambda: None if structure is None else model_class_of(structure))
        job = _shared_job(team.on_root(lambda: _resolve(caller, job_file, keys, own)), own, team)
        with Interruptions() as stop:
            ending = train_job(job, team, stop, caller)
            is_late = stop.reason == "SIGINT"
        tree, history = team.broadcast((caller.model, caller.metrics))
    if ending.reason == "SIGINT" or (is_late and team.size == 1):
        raise KeyboardInterrupt
    if tree is not None:
        return Predictor(tree, structure, history)
    if job.settings["out"] is None:
        signal.raise_signal(signal.Signals[ending.reason])  # as if we had never caught it
        raise Stopped(f"Stopped by {ending.reason}. Give `out` to keep a checkpoint.")
    raise Stopped(f"Stopped by {ending.reason}, with a checkpoint. The same call goes on.")


def job_keys(
    job_file: FilePath | None, keys: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A program's keywords as flags, and any `train` and `dev` data that is in memory."""
    flags = {key: _plain(value) for key, value in keys.items() if value is not None}
    flags |= {key: _as_text(flags[key]) for key in ("label", "input_columns") if key in flags}
    if isinstance(flags.get("model"), type):
        raise InputError("`model` is a class. Give a model's name, or an instance of a Structure.")
    if job_file is not None and not is_path(job_file):
        raise InputError("The first argument is a job file's path. Give data as train=...")
    given = {key: flags[key] for key in ("train", "dev") if not _are_paths(flags.get(key, ""))}
    for key in flags.keys() & {"train", "dev"} - given.keys():
        flags[key] = flags[key] if is_path(flags[key]) else list(map(os.fspath, flags[key]))
    return flags | dict.fromkeys(given, IN_MEMORY), given


def _resolve(
    caller: Caller, job_file: FilePath | None, keys: Mapping[str, Any], own: type[OwnModel] | None
) -> Job:
    flags, given = job_keys(job_file, keys)
    if own is not None:
        del flags["model"]
    flags |= dict.fromkeys(caller.data, IN_MEMORY)
    job = resolve_job(None if job_file is None else os.fspath(job_file), flags, own)
    if "out" not in job.given:
        if job.settings["time_budget"] is not None:
            raise InputError("`time_budget` needs a folder for the checkpoint. Add `out`.")
        job = dataclasses.replace(job, settings=job.settings | {"out": None})
    for key, data in given.items():
        caller.data[key] = labelled(job.model_class, key, data, job.settings["format"])
    return job


def _shared_job(job: Job | None, own: type[OwnModel] | None, team: Team) -> Job:
    """Each rank keeps its own structure, which need not be picklable."""
    if job is not None and own is not None:
        job = dataclasses.replace(job, model_class=OwnModel)
    job = team.broadcast(job)
    assert job is not None
    if job.model_class is not OwnModel:
        return job
    refusal = InputError("Only some ranks have a Structure. Give the same `model` on all.")
    team.raise_together(refusal if own is None else None)
    assert own is not None
    return dataclasses.replace(job, model_class=own)


def _are_paths(data: Any) -> bool:
    """A list of strings names files, unless it looks like one sentence given by mistake."""
    if not (isinstance(data, list | tuple) and data and all(map(is_path, data))):
        return is_path(data)
    return not (isinstance(data[0], str) and data[0].isalpha()) or os.path.exists(data[0])


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_text(columns: Any) -> Any:
    """A column's number, or a list of columns, as a flag would give it."""
    if isinstance(columns, list | tuple | range):
        return ",".join(map(str, columns))
    return str(columns) if isinstance(columns, int) else columns
