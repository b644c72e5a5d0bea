"""Scoring predictions, in files or in lists."""

import itertools
import os
from typing import Any

import numpy as np

from hpcstruct.api.data import is_path
from hpcstruct.api.ranks import keyword_errors
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.formats.text.sentences.corpus import Column, counted
from hpcstruct.models.lists import as_sentences, check_lengths, listed
from hpcstruct.scoring.alignment import Alignment
from hpcstruct.scoring.evaluation import Evaluation, LabelPair
from hpcstruct.scoring.files import score_files
from hpcstruct.scoring.grids import site_tallies
from hpcstruct.scoring.tallies import Tallies
from hpcstruct.scoring.trees import without_subtypes

_AS_PREDICTED = "Give both as `predict` returns them"


def evaluate(
    gold: Any,
    predicted: Any,
    *,
    against: Any = None,
    label: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Scores in per cent, of two files or of two lists in the form that `predict` returns.

    `against` is another system's predictions in the same form. It adds the key `against`, which
    has each score's `difference`, `low`, `high` and `p`. The other keywords are the flags of
    `hpcstruct evaluate`, and apply to files.
    """
    given = {"gold": gold, "predicted": predicted}
    given |= {} if against is None else {"against": against}
    with keyword_errors():
        if all(map(is_path, given.values())):
            other = None if against is None else os.fspath(against)
            paths = os.fspath(gold), os.fspath(predicted)
            found = score_files(*paths, label, format, encoding, other)
        elif any(map(is_path, given.values())):
            raise InputError("Give only files or only lists, or call predictor.score(gold).")
        elif label or format or encoding:
            raise InputError("`label`, `format` and `encoding` are for files. Leave them out.")
        else:
            lists = {name: as_sentences(name, listed(name, each)) for name, each in given.items()}
            wanted = lists.pop("gold")
            found, *others = (Evaluation("", _tallies(wanted, *each)) for each in lists.items())
            for each in others:
                found.compare_with(each)
    if found.identical:
        names = ", ".join(found.identical)
        note(f"{predicted} is identical to gold in {names}, which may have been copied.")
    return found.scores | ({} if found.against is None else {"against": found.against})


def _tallies(gold: list[Any], name: str, predicted: list[Any]) -> Tallies:
    if len(gold) != len(predicted):
        cause = f"there are {counted(len(predicted), 'example')}, but {len(gold):,} in gold"
        raise bad_file(name, cause, "Predict every gold example")
    check_lengths(name, gold, predicted)
    offsets = np.unique(np.cumsum([0, *map(len, gold)]))
    sites = [list(itertools.chain.from_iterable(each)) for each in (gold, predicted)]
    if not sites[0]:
        raise bad_file("gold", "there is nothing to score", _AS_PREDICTED)
    kinds = set(map(type, itertools.chain(*sites)))
    if all(issubclass(kind, str | int | np.integer) for kind in kinds):
        wanted, found = (Column.of(list(map(str, each))) for each in sites)
        return LabelPair.of_same_words(wanted, found, offsets).tallies()
    if kinds == {tuple} and all(map(_is_arc, itertools.chain(*sites))):
        heads = [np.array([head for head, _ in each]) for each in sites]
        wanted, found = (Column.of([relation for _, relation in each]) for each in sites)
        words, has_head = Alignment.of_same_words(offsets), heads[0] == heads[1]
        has_arc = has_head & words.agree(without_subtypes(wanted), without_subtypes(found))
        return {"uas": words.tally(has_head), "las": words.tally(has_arc)}
    if kinds <= {np.ndarray, list} and list(map(len, sites[0])) == list(map(len, sites[1])):
        cells = [np.concatenate(each) for each in sites]
        if all(each.ndim == 1 and each.dtype.kind in "biuf" for each in cells):
            sizes = [sum(map(len, grid)) for grid in gold]
            return site_tallies(cells[0], cells[1], sizes)
    cause = "they are not both labels, both (head, relation) pairs, or grids of the same shapes"
    raise bad_file(f"gold and {name}", cause, _AS_PREDICTED)


def _is_arc(pair: tuple[Any, ...]) -> bool:
    return len(pair) == 2 and isinstance(pair[0], int | np.integer) and isinstance(pair[1], str)
