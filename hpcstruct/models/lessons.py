"""What a run with several stages asks to have trained, one model after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models import stored


class Lesson(NamedTuple):
    """One model to train. The functions are called in its turn, after all earlier lessons'."""

    stage: str
    title: str
    keys: Tree
    """Its job keys."""
    data: Callable[[], tuple[Any, Any]]
    """The training data, and the dev data or None."""
    learn: Callable[[Tree], None]
    """Takes what `model.h5` would hold, and notes in the run's saved tree what is still needed."""
    is_quiet: bool = False


def fold_lessons(
    whole: Lesson, offsets: Array, folds: int, part: Callable[[Array], Any], tags: Column
) -> list[Lesson]:
    """Jackknifing: fill `tags.ids` with tags, each from a tagger that never saw its sentence.

    The taggers are like that of `whole`, and `part` gives the sentences that a bool array marks.
    Dealing sentences to the folds in turn gives better parsers than cutting the file up.
    """

    def lesson(fold: int) -> Lesson:
        is_held_out = np.arange(len(offsets) - 1) % folds == fold

        def learn(tagger: Tree) -> None:
            found = stored.from_tree(tagger).labels(part(is_held_out))
            tags.ids[np.repeat(is_held_out, np.diff(offsets))] = found.ids_in(tags.names)

        title = f"the {whole.stage} for fold {fold + 1}/{folds}"
        return Lesson("fold", title, whole.keys, lambda: (part(~is_held_out), None), learn, True)

    return list(map(lesson, range(folds)))
