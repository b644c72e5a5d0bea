"""What rank 0 writes into the run's folder, and when."""

import dataclasses
import time
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.hdf5 import array_bytes
from hpcstruct.models.base import Model
from hpcstruct.models.stored import model_tree
from hpcstruct.runs.folder import CHECKPOINT, RunFolder
from hpcstruct.training.calibration import calibrated_weights, calibration_of
from hpcstruct.training.data.dev import Dev
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.history import History

CHECKPOINT_KIND = "checkpoint"
EPOCH_END_SHARE = 0.015
"""Half of the 3% that checkpoints may cost, since the last write of a run comes on top."""

_GUESSED_BYTES_PER_SECOND = 3e8
_GUESSED_LATENCY = 0.03


class Saver:
    """Holds the best weights. The model is written first, so it never lags a checkpoint.

    The run's first checkpoint is the exception and precedes the model, because a later command
    refuses a folder that has a model but no checkpoint.
    """

    saves_at_end = calibrates_spans = True
    extras: Mapping[str, Tree] = MappingProxyType({})
    """Further entries for `model.h5`."""

    def __init__(
        self,
        folder: RunFolder,
        inputs: Inputs,
        model: Model,
        size: int,
        keeps_last: bool = False,
        dev: Dev | None = None,
    ) -> None:
        """`size` is a checkpoint's, or 0 if none is to be written.

        With `keeps_last`, dev scores are recorded but the latest epoch counts as the best.
        """
        self._saves, self._keeps_last = size > 0, keeps_last
        self._folder = folder
        self._job = inputs.job
        self._fingerprints = inputs.fingerprints
        self._model = model
        checkpoint = inputs.checkpoint or {}
        self.history = History(**checkpoint.get("history", {}))
        self._best_weights: Array | None = checkpoint.get("best_weights")
        self._dev = dev
        self._saved: tuple[int, bool] | None = None
        is_finished = self.history.reason_to_finish(self._job.settings)
        self._fitted: Tree | None = checkpoint.get("calibration") if is_finished else None
        self.seconds = 0.0
        """Spent writing checkpoints and models."""
        if size:
            size += array_bytes(model.state)
            folder.require_space(3 * size + 4 * model.weight_count)
        self._write_cost = size / _GUESSED_BYTES_PER_SECOND + _GUESSED_LATENCY
        self._last_write = time.monotonic()
        folder.write_metrics(self.history.metrics)

    def end_epoch(self, weights: Array, scores: dict[str, float], facts: Tree) -> bool:
        """Record an epoch; True if it is the best so far."""
        is_best = self.history.end_epoch(scores, facts)
        if is_best or self._keeps_last:
            self.history.best_epoch = self.history.epochs_done
            if self._best_weights is None:
                self._best_weights = np.empty_like(weights)
            self._best_weights[:] = weights
        self._folder.write_metrics(self.history.metrics)
        return is_best and not self._keeps_last

    def is_due(self) -> bool:
        waited = time.monotonic() - self._last_write
        return self._saves and waited >= self._job.settings["checkpoint_every"]

    def is_cheap(self) -> bool:
        """Whether a checkpoint now would cost little of the time since the last one."""
        waited = time.monotonic() - self._last_write
        return self._saves and self._write_cost < EPOCH_END_SHARE * waited

    def save(self, strategy_state: Tree) -> None:
        started = time.monotonic()
        if self._folder.holds(CHECKPOINT):
            self.save_model()
        settings = self._job.settings
        checkpoint = {
            "settings": settings,
            "given": sorted(self._job.given),
            "fingerprints": self._fingerprints,
            "random_state": {"seed": settings["seed"], "epoch": self.history.epochs_done + 1},
            "history": dataclasses.asdict(self.history),
            "structure": self._model.state,
            "best_weights": self._best_weights,
            "calibration": self._calibration(),
            "strategy": strategy_state,
        }
        self._folder.save_checkpoint(CHECKPOINT_KIND, checkpoint)
        self.save_model()
        self._last_write = time.monotonic()
        self._write_cost = self._last_write - started
        self.seconds += self._write_cost

    def mend_model(self) -> None:
        """Write the model only if it is missing, damaged, or from past the checkpoint."""
        stored = self._folder.load_model()
        if stored is None or stored["training"]["epoch"] != self.history.best_epoch:
            self.save_model()

    def save_model(self) -> None:
        """Write the best epoch's model, unless this process has already."""
        version = self.history.best_epoch, bool(self._calibration())
        if self._best_weights is not None and self._saved != version:
            self._folder.save_model(self.best_model())
            self._saved = version

    def best_model(self) -> Tree:
        """What `model.h5` holds. Its arrays are live, and some lie in the node's shared memory."""
        assert self._best_weights is not None
        training = {
            "settings": self._job.settings,
            "epoch": self.history.best_epoch,
            "dev": self.history.best_scores,
            **self._calibration(),
        }
        weights = calibrated_weights(self._model, self._best_weights, self._calibration())
        return model_tree(self._model, weights, training) | dict(self.extras)

    def _calibration(self) -> Tree:
        """It is fitted once, when the run has finished. A checkpoint's weights are without it."""
        dev, settings, weights = self._dev, self._job.settings, self._best_weights
        is_due = self._fitted is None and self.history.reason_to_finish(settings)
        if is_due and dev is not None and weights is not None:
            self._fitted = calibration_of(
                dev, weights, settings, self.history.best_scores, self.calibrates_spans
            )
        return self._fitted or {}
