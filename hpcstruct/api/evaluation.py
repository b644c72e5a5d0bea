"""Scoring predictions, in files or in lists."""

import itertools
import os
from typing import Any

import numpy as np

from hpcstruct.api.data import is_path
from hpcstruct.api.ranks import keyword_errors
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.text.sentences.corpus import Column, counted
from hpcstruct.models.lists import as_sentences, check_lengths, listed
from hpcstruct.scoring.files import score_files
from hpcstruct.scoring.grids import site_scores
from hpcstruct.scoring.labels import label_scores
from hpcstruct.scoring.trees import attachment_scores

_AS_PREDICTED = "Give both as `predict` returns them"


def evaluate(
    gold: Any,
    predicted: Any,
    *,
    label: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
) -> dict[str, float]:
    """Scores in per cent, of two files or of two lists in the form that `predict` returns.

    The keywords are the flags of `hpcstruct evaluate`, and apply to files.
    """
    with keyword_errors():
        if is_path(gold) and is_path(predicted):
            paths = os.fspath(gold), os.fspath(predicted)
            return score_files(*paths, label, format, encoding).scores
        if is_path(gold) or is_path(predicted):
            raise InputError("Give two files or two lists, or call predictor.score(gold).")
        if label or format or encoding:
            raise InputError("`label`, `format` and `encoding` are for files. Leave them out.")
        named = ("gold", gold), ("predicted", predicted)
        return _score_lists(*(as_sentences(name, listed(name, each)) for name, each in named))


def _score_lists(gold: list[Any], predicted: list[Any]) -> dict[str, float]:
    if len(gold) != len(predicted):
        cause = f"there are {counted(len(predicted), 'example')}, but {len(gold):,} in gold"
        raise bad_file("predicted", cause, "Predict every gold example")
    check_lengths("predicted", gold, predicted)
    sites = [list(itertools.chain.from_iterable(each)) for each in (gold, predicted)]
    if not sites[0]:
        raise bad_file("gold", "there is nothing to score", _AS_PREDICTED)
    kinds = set(map(type, itertools.chain(*sites)))
    if all(issubclass(kind, str | int | np.integer) for kind in kinds):
        wanted, found = (Column.of(list(map(str, each))) for each in sites)
        return label_scores(wanted, found, np.unique(np.cumsum([0, *map(len, gold)])))
    if kinds == {tuple} and all(map(_is_arc, itertools.chain(*sites))):
        heads = [np.array([head for head, _ in each]) for each in sites]
        wanted, found = (Column.of([relation for _, relation in each]) for each in sites)
        return attachment_scores(heads[0], wanted, heads[1], found)
    if kinds <= {np.ndarray, list} and list(map(len, sites[0])) == list(map(len, sites[1])):
        cells = [np.concatenate(each) for each in sites]
        if all(each.ndim == 1 and each.dtype.kind in "biuf" for each in cells):
            return site_scores(*cells)
    cause = "they are not both labels, both (head, relation) pairs, or grids of the same shapes"
    raise bad_file("gold and predicted", cause, _AS_PREDICTED)


def _is_arc(pair: tuple[Any, ...]) -> bool:
    return len(pair) == 2 and isinstance(pair[0], int | np.integer) and isinstance(pair[1], str)
