"""The dev data, which all ranks label and rank 0 scores, a block at a time if it is stored."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.models.base import Model
from hpcstruct.models.blocks import BlockModel
from hpcstruct.mpi.team import Team
from hpcstruct.prediction.examples import predict_examples


@dataclass
class Dev:
    """The functions take a block's number. Only rank 0 may ask for `data`."""

    model: Model
    block_count: int
    examples: Callable[[int], Examples]
    data: Callable[[int], Any]
    find_facts: Callable[[Any, Any, Array], Tree] | None = None
    facts: Tree = field(default_factory=dict)
    """What `find_facts` made of the latest predictions."""

    def score(self, weights: Array, team: Team) -> dict[str, float]:
        """Collective. Only rank 0 gets the scores."""
        tallies = self.tallies(weights, team)
        return team.on_root(lambda: self._scores(tallies)) or {}

    def tallies(self, weights: Array, team: Team) -> list[Any]:
        """Collective. Only rank 0 gets each block's tally."""

        def tally(block: int) -> Any:
            examples = team.together(lambda: self.examples(block))
            predicted = predict_examples(self.model, examples, weights, team)
            return team.on_root(lambda: self._tally(self.data(block), predicted))

        return list(map(tally, range(self.block_count)))

    def sample(self, words: int) -> Corpus:
        """On rank 0: sentences with about so many words, spread evenly over all the blocks."""
        parts = []
        for block in map(self.data, range(self.block_count)):
            step = math.ceil(block.offsets[-1] * self.block_count / words)
            parts.append(block.taken(np.arange(len(block)) % step == 0) if step > 1 else block)
        return Corpus.joined(parts)

    def refuse_if_unusable(self) -> None:
        """Score a prediction of zeros, on rank 0."""

        def tally(data: Any) -> Any:
            sites = self.examples(0)["offsets"][-1] if self.block_count == 1 else data.offsets[-1]
            return self._tally(data, np.zeros((sites, self.model.outputs), np.int32))

        self._scores([tally(self.data(block)) for block in range(self.block_count)])

    def _tally(self, data: Any, predicted: Array) -> Any:
        model = self.model
        self.facts = self.find_facts(model, data, predicted) if self.find_facts else {}
        return (model.tally if isinstance(model, BlockModel) else model.score)(data, predicted)

    def _scores(self, tallies: list[Any]) -> dict[str, float]:
        return self.model.scores(tallies) if isinstance(self.model, BlockModel) else tallies[0]
