"""Training without a folder: nothing is written, and the best weights stay in memory."""

from typing import Any, Self

from hpcstruct.core.types import Array, Tree
from hpcstruct.models.base import Model
from hpcstruct.runs.folder import RunFolder
from hpcstruct.training.preparation import Inputs
from hpcstruct.training.saving import Saver


class NoFolder(RunFolder):
    def __init__(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def require_space(self, size: int) -> None:
        pass

    def holds(self, name: str) -> bool:
        return False

    def load_checkpoint(self, kind: str) -> None:
        pass

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        pass


class Keeper(Saver):
    """A saver that never finds it time to save."""

    def __init__(self, inputs: Inputs, model: Model, keeps_last_epoch: bool) -> None:
        super().__init__(NoFolder(), inputs, model, 0)
        self._keeps_last_epoch = keeps_last_epoch

    def end_epoch(self, weights: Array, scores: dict[str, float], facts: Tree) -> bool:
        is_best = super().end_epoch(weights, scores, facts)
        if self._keeps_last_epoch and not is_best:
            self._best_weights = weights.copy()
            self.history.best_epoch = self.history.epochs_done
        return is_best and not self._keeps_last_epoch

    def is_due(self) -> bool:
        return False

    def is_cheap(self) -> bool:
        return False

    def save(self, strategy_state: Tree) -> None:
        pass

    def save_model(self) -> None:
        pass
