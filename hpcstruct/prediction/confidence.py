"""More than the best answer: its rivals with their scores, and a CRF's probabilities."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array, Examples
from hpcstruct.models.base import Model
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.models.trees.base import ParserModel

MAX_N_BEST = 1000


def check_request(model: Model, n_best: int | None, marginals: bool) -> None:
    if n_best is not None and not isinstance(model, SequenceModel | ParserModel):
        raise InputError(f"--n-best needs a tagger or a parser, and this is a {model.name} model.")
    if n_best is not None and not 1 <= n_best <= MAX_N_BEST:
        raise InputError(f"--n-best is {n_best}, but must be between 1 and {MAX_N_BEST:,}.")
    if marginals and not isinstance(model, Chain):
        raise InputError(f"--marginals needs a chain model, and this is a {model.name} model.")


def analyse(
    model: Model, data: Any, examples: Examples, weights: Array, n_best: int, marginals: bool
) -> Iterator[dict[str, Any]]:
    """For each example, JSON values: `best`, a list of answers, and maybe `marginals`."""
    for example in range(len(data)):
        if isinstance(model, ParserModel):
            yield {"best": _best_trees(model, examples, example, weights, n_best)}
            continue
        assert isinstance(model, SequenceModel)
        paths, scores = model.n_best(examples, example, weights, n_best)
        best = [
            {"score": score, "labels": [model.labels[label] for label in path]}
            for path, score in zip(paths.tolist(), scores.tolist(), strict=True)
        ]
        found: dict[str, Any] = {"best": best}
        if isinstance(model, Chain):
            log_z, by_label = model.marginals(examples, example, weights)
            for answer, score in zip(best, scores.tolist(), strict=True):
                answer["probability"] = math.exp(min(score - log_z, 0.0))
            if marginals:
                rows = by_label.tolist()
                found["marginals"] = [dict(zip(model.labels, row, strict=True)) for row in rows]
        yield found


def _best_trees(
    model: ParserModel, examples: Examples, example: int, weights: Array, count: int
) -> list[dict[str, Any]]:
    """Restoring lifted arcs can make two trees one, which then keeps its better score."""
    trees, scores = model.n_best(examples, example, weights, count)
    offsets = np.array([0, trees.shape[1]])
    found: dict[tuple[bytes, bytes], dict[str, Any]] = {}
    for tree, score in zip(trees, scores.tolist(), strict=True):
        heads, relations = model.relations.decode(offsets, tree[:, 0], tree[:, 1])
        answer = {"score": score, "heads": heads.tolist(), "relations": relations.values()}
        found.setdefault((heads.tobytes(), relations.ids.tobytes()), answer)
    return list(found.values())
