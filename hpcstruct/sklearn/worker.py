"""The ranks that `launching` starts, and the files through which they get their work."""

import json
import os
import threading
from pathlib import Path

from hpcstruct import command
from hpcstruct.api.training import train_as
from hpcstruct.core.errors import EXIT_FAILED
from hpcstruct.formats.hdf5 import read_tree, write_tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.packing import packed, unpacked
from hpcstruct.learners.base import DivergedError
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import MODEL
from hpcstruct.sklearn.training_log import label_counts
from hpcstruct.training.caller import Caller

SETTINGS = "settings.json"
HISTORY = "history.json"
DIVERGED = "diverged.txt"
ERRORS = "errors.txt"
_KIND = "encoded corpus"


def write_sequences(folder: Path, key: str, data: Corpus) -> None:
    with open(folder / f"{key}.h5", "w+b") as file:
        write_tree(file, _KIND, packed(data))


def main(argv: list[str], team: Team) -> int:
    folder, caller, settings = (
        Path(argv[0]),
        Caller(dev_facts=label_counts, calibrates_spans=False),
        {},
    )
    if team.is_root:
        caller.wants_last_epoch, settings = json.loads((folder / SETTINGS).read_text())
        threading.Thread(target=_end_with_parent, daemon=True).start()
        keys = [key for key in ("train", "dev") if (folder / f"{key}.h5").exists()]
        caller.data = {key: unpacked(read_tree(folder / f"{key}.h5", _KIND)) for key in keys}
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
