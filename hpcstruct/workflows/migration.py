"""Taking over the stages of a run from format version 2, which trained them one after another."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np

from hpcstruct.core.types import Tree
from hpcstruct.formats.hdf5 import read_open_tree
from hpcstruct.workflows.results import Results
from hpcstruct.workflows.stages import Stage, is_held_out

_COLUMNS = {"guide": "guesses", "tagger": "tags"}


def adopt_released(saved: Tree, stages: Sequence[Stage], results: Results) -> None:
    """Turn the first `done` stages into results, and give the next one its old folder.

    `saved` has the finished `models` as files or one `tagger`, and the columns that folds filled.
    """
    done = saved.pop("done")
    found: dict[str, Tree] = {}
    models = {
        name: read_open_tree(io.BytesIO(file.tobytes()), name, "model")
        for name, file in saved.pop("models", {}).items()
    } or {"tagger": saved.pop("tagger", None)}
    for stage in stages[:done]:
        if stage.whole is None:
            lines = [dict(line) for line in saved["metrics"] if line["stage"] == stage.name]
            result = stage.prepare(found).keep(models[stage.name]) | {"metrics": lines}
        else:
            folds = [each for each in stages if each.whole is stage.whole]
            lengths = np.diff(stage.whole.prepare({}).train.offsets)
            is_own = is_held_out(len(lengths), folds.index(stage), len(folds))
            result = {"tags": saved[_COLUMNS[stage.kind]][np.repeat(is_own, lengths)]}
        results.put(stage.name, result)
        found[stage.name] = result
    for key in ("metrics", *_COLUMNS.values()):
        saved.pop(key, None)
    for stage in stages[done : done + 1]:
        if old := results.folder(f"{saved['digest']}-{done}"):
            with contextlib.suppress(OSError):  # The stage had not begun, or has been moved.
                old.rename(old.with_name(stage.name))
