"""Prediction split over the ranks."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcstruct.core.types import Array, Examples
from hpcstruct.formats.base import Block
from hpcstruct.models.base import Model
from hpcstruct.parallel.team import Team


def predict_examples(model: Model, examples: Examples, weights: Array, team: Team) -> Array:
    """Int32 [sites, outputs] on every rank, for examples that every rank can see."""
    by_cost = np.argsort(model.costs(examples), kind="stable")
    ids = np.sort(by_cost[team.rank :: team.size]).astype(np.int32)
    predicted = np.zeros((examples["offsets"][-1], model.outputs), np.int32)
    team.together(lambda: model.predict(examples, ids, weights, predicted))
    team.sum_to_all(predicted)
    return predicted


def map_blocks(
    blocks: Iterator[Block],
    work: Callable[[Block], Any],
    write: Callable[[Any], object],
    team: Team,
) -> None:
    """Rank 0 deals out `blocks`, one per rank and round, and writes the results in order."""

    def read_round() -> list[Block | None]:
        taken: list[Block | None] = list(itertools.islice(blocks, team.size))
        return taken + [None] * (team.size - len(taken))

    def run_round() -> bool:
        block = team.scatter(team.on_root(read_round) or [])
        if team.broadcast(block is None):
            return False
        results = team.gather(team.together(lambda: [] if block is None else [work(block)]))
        team.on_root(lambda: [write(result) for result in itertools.chain(*results)])
        return True

    while run_round():
        pass
