"""The ranks that `launching` starts, and the files through which they get their work."""

import json
import os
import threading
from pathlib import Path

from hpcstruct import command
from hpcstruct.api.training import train_as
from hpcstruct.core.errors import EXIT_FAILED
from hpcstruct.formats.arrays import read_arrays, write_arrays
from hpcstruct.formats.text.sentences.attributes import AttributeSequences
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.sequences.features.vocabulary.names import pack_names, unpack_names
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import MODEL
from hpcstruct.training.caller import Caller

SETTINGS = "settings.json"
HISTORY = "history.json"
DIVERGED = "diverged.txt"
ERRORS = "errors.txt"

_NUMBERS = ("offsets", "importance", "starts", "values")


def write_sequences(folder: Path, key: str, data: AttributeSequences) -> None:
    arrays = {name: getattr(data, name) for name in _NUMBERS}
    for name, column in (("attributes", data.attributes), ("labels", data.columns["label"])):
        parts = {"ids": column.ids, **pack_names(column.names)}
        arrays |= {f"{name}/{part}": array for part, array in parts.items()}
    write_arrays(str(folder / f"{key}.h5"), arrays)


def _read_sequences(folder: Path, key: str) -> AttributeSequences:
    arrays = read_arrays(str(folder / f"{key}.h5"))

    def column(name: str) -> Column:
        packed = {part: arrays[f"{name}/{part}"] for part in ("text", "lengths")}
        return Column(arrays[f"{name}/ids"], unpack_names(packed))

    numbers = {name: arrays[name] for name in _NUMBERS}
    return AttributeSequences(
        key, columns={"label": column("labels")}, attributes=column("attributes"), **numbers
    )


def main(argv: list[str], team: Team) -> int:
    folder, caller, settings = Path(argv[0]), Caller(), {}
    if team.is_root:
        caller.wants_last_epoch, settings = json.loads((folder / SETTINGS).read_text())
        threading.Thread(target=_end_with_parent, daemon=True).start()
        keys = [key for key in ("train", "dev") if (folder / f"{key}.h5").exists()]
        caller.data = {key: _read_sequences(folder, key) for key in keys}
    try:
        predictor = train_as(caller, None, settings)
    except DivergedError as error:
        if team.is_root:
            (folder / DIVERGED).write_text(str(error), "utf-8")
        raise
    team.on_root(lambda: predictor.save(folder / MODEL))
    team.on_root(lambda: (folder / HISTORY).write_text(json.dumps(predictor.history)))
    return 0


def run() -> int:
    return command.run(main)


def _end_with_parent() -> None:
    """For a notebook that is restarted. When one rank dies, the launcher ends the others."""
    os.read(0, 1)
    os._exit(EXIT_FAILED)
