"""What makes two commands the same run, so that one may resume the other."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.migrations import migrated
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Examples, Tree
from hpcstruct.formats.paths import expand
from hpcstruct.formats.text.scanning.decoding import open_bytes, read_text
from hpcstruct.models.abilities import GrowingModel, having
from hpcstruct.models.base import ANCHOR, Model
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import PARTS, Job, with_learner

_Built = tuple[Model, Examples]


def file_fingerprints(job: Job) -> Tree:
    """By job key, a digest and a description of each file that is not data."""
    # `warm_start.fingerprint` covers that key.
    files = {key: job.settings[key] for key in _file_keys(job) - {"warm_start"}}
    for stage in (key for key, option in job.options.items() if option.kind is dict):
        table = job.settings[stage] or {}
        files |= {
            f"{stage} {key}": table[key] for key in table.keys() & {"dev", *catalogue.file_keys()}
        }
    found = {}
    for key, named in files.items():
        if isinstance(named, str) and named.lower().startswith("misc:"):  # A column, not a file.
            found[key] = {"digest": named, "description": named}
        elif named is not None:
            paths, digest = np.atleast_1d(named).tolist(), hashlib.sha256()
            paths = expand(paths) if key in ("entities", "recogniser dev") else paths
            for path in paths:
                if key == "template":
                    digest.update(read_text(path, job.settings["encoding"]).strip().encode())
                    continue
                with open_bytes(path) as (_, stream):  # Vectors may not fit in memory.
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            names = ", ".join(Path(path).name for path in paths)
            found[key] = {"digest": digest.hexdigest(), "description": names}
    return found


def continued(job: Job, checkpoint: Tree) -> Job:
    """The job as the checkpoint's run began it, or an error that names each difference.

    A setting that neither command chose keeps its old value, though its default has moved.
    """
    old, chosen = checkpoint["settings"], job.given | set(checkpoint["given"])
    if (
        "learner" not in chosen
        and all(job.settings[k] == old[k] for k in ("model", "parallel"))
        and bool(job.settings.get("encoder")) == bool(old.get("encoder"))
    ):
        job = with_learner(job, old["learner"])
    settings = dict(job.settings)
    if all(settings[key] == old[key] for key in PARTS):
        old = migrated(old, job.options.values())
    settings |= {key: old[key] for key in ("epochs", "patience") if key not in chosen}
    changeable = {key for key, option in job.options.items() if option.may_change}
    differences = []
    for key in sorted((settings.keys() & old.keys()) - changeable - _file_keys(job)):
        if key not in chosen and key not in PARTS:
            settings[key] = old[key]
        elif settings[key] != old[key]:
            differences.append(f"{flag_of(key)} was {old[key]} and is now {settings[key]}")
    if bool(settings.get("encoder")) != bool(old.get("encoder")):
        differences.append(
            f"--encoder was {old.get('encoder')} and is now {settings.get('encoder')}"
        )
    _refuse(job, differences)
    return dataclasses.replace(job, settings=settings, given=frozenset(chosen))


def refuse_changed_inputs(job: Job, inputs: Tree, checkpoint: Tree) -> None:
    _refuse(job, _changed_inputs(checkpoint["fingerprints"], inputs))


def _refuse(job: Job, differences: list[str]) -> None:
    if differences:
        raise bad_file(
            job.settings["out"],
            f"the run in this folder is another one: {'; '.join(differences)}",
            "Undo that to resume it, choose another --out, or discard it with --fresh",
        )


def as_stored(job: Job, data: Any, built: _Built, structure: Tree) -> _Built:
    """The model and examples with a checkpoint's structure, which gives its weights their meaning.

    A later release may build other features from the same data, and another processor may round
    them otherwise. The stored model then encodes the data, provided that it need not grow.
    """
    if ANCHOR not in built[1] and not _agrees(structure, built[0].state):
        # A stored model that cannot take this data is another run's, which is reported below.
        with contextlib.suppress(InputError):
            old = having(GrowingModel, job.model_class(structure), "Resuming")
            built = old.grow(np.zeros(old.weight_count, np.float32), data, job.settings)[:2]
    refuse_other_structure(job, structure, built[0])
    return built


def refuse_other_structure(job: Job, structure: Tree, model: Model) -> None:
    if not _agrees(structure, model.state):
        raise bad_file(
            job.settings["out"],
            "the labels or features of the run in this folder differ from this job's",
            "Resume with the files and the release that began it, or discard it with --fresh",
        )


def _agrees(stored: Any, built: Any) -> bool:
    if isinstance(stored, dict):
        # Origins only name the features, whose keys are compared anyway. A file may be renamed.
        keys = stored.keys() - {"origins", "file"}
        return all(key in built and _agrees(stored[key], built[key]) for key in keys)
    if isinstance(stored, np.ndarray):
        return np.array_equal(stored, built)
    return json.dumps(stored) == json.dumps(built)


def _file_keys(job: Job) -> set[str]:
    """The files, other than the data, that are compared by content rather than by name."""
    return {key for key, each in job.options.items() if each.kind is Path and not each.may_change}


def _changed_inputs(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    absent = {"digest": None, "description": "none"}
    differences = []
    for key in {**old, **new}:
        before, now = old.get(key, absent), new.get(key, absent)
        if before["digest"] != now["digest"]:
            sizes = f"then {before['description']}; now {now['description']}"
            if before["description"] == now["description"]:
                sizes = f"still {now['description']}"
            differences.append(f"the data of {flag_of(key)} has changed ({sizes})")
    return differences
