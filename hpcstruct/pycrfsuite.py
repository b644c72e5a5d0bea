"""A stand-in for python-crfsuite's `Trainer`. docs/migrating.md lists the differences."""

import copy
import importlib
from collections.abc import Iterable, Mapping
from typing import Any, Self

from hpcstruct.api.data import FilePath
from hpcstruct.sklearn.estimator import CRF, TrainingLog, items_of
from hpcstruct.sklearn.parameters import ParameterError, job_keys, short_name

__all__ = ["Trainer"]

_FEATURES = {
    "feature.minfreq": 0.0,
    "feature.possible_states": False,
    "feature.possible_transitions": False,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "lbfgs": {"c1": 0.0, "c2": 1.0, "max_iterations": 2**31 - 1, "num_memories": 6}
    | {"epsilon": 1e-5, "period": 10, "delta": 1e-5}
    | {"linesearch": "MoreThuente", "max_linesearch": 20},
    "l2sgd": {"c2": 1.0, "max_iterations": 1000, "period": 10, "delta": 1e-6}
    | {"calibration.eta": 0.1, "calibration.rate": 2.0, "calibration.samples": 1000.0}
    | {"calibration.candidates": 10, "calibration.max_trials": 20},
    "ap": {"max_iterations": 100, "epsilon": 0.0},
    "pa": {"type": 1, "c": 1.0, "error_sensitive": True, "averaging": True}
    | {"max_iterations": 100, "epsilon": 0.0},
}
"""Each algorithm's parameters, with CRFsuite's defaults."""
_SKLEARN_NAMES = {
    "feature.minfreq": "min_freq",
    "feature.possible_states": "all_possible_states",
    "feature.possible_transitions": "all_possible_transitions",
    "type": "pa_type",
}


class Trainer:
    """Trains a chain on `n_jobs` ranks, and writes a model that CRFsuite's `Tagger` opens.

    `batch_size` sequences (by default 1) make one update of l2sgd, ap or pa.
    """

    verbose = True
    n_jobs: int | None = None
    batch_size: int | None = None
    logparser: TrainingLog | None = None
    """The latest training's `iterations` and `last_iteration`."""
    _instances: list[tuple[list[Any], list[Any], int]]

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """As in python-crfsuite, a subclass need not call `__init__`."""
        trainer = super().__new__(cls)
        Trainer.clear(trainer)
        Trainer.select(trainer, "lbfgs")
        return trainer

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Any] | None = None,
        verbose: bool = True,
        n_jobs: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.verbose, self.n_jobs, self.batch_size = verbose, n_jobs, batch_size
        self.select(algorithm or "lbfgs")
        self.set_params(params or {})

    def append(self, xseq: Iterable[Any], yseq: Iterable[str], group: int = 0) -> None:
        """The items are copied with all that they hold, so the caller may reuse any part."""
        items = list(map(_copied, items_of(xseq)))
        if len(items) != len(labels := list(yseq)):
            raise ParameterError(
                f"There are {len(items):,} items and {len(labels):,} labels. Give each item one."
            )
        self._instances.append((items, labels, group))

    def clear(self) -> None:
        self._instances = []

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """As in CRFsuite, this resets the parameters."""
        if type != "crf1d":
            raise ParameterError(f"hpcstruct lacks type={type!r}. Use crf1d.")
        job_keys({"algorithm": algorithm})
        self._algorithm = short_name(algorithm)
        self._given: dict[str, Any] = {}

    def params(self) -> list[str]:
        return list(self.get_params())

    def get_params(self) -> dict[str, Any]:
        return _FEATURES | _DEFAULTS[self._algorithm] | self._given

    def set_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            self.set(name, value)

    def get(self, name: str) -> Any:
        if name not in (known := self.get_params()):
            raise ParameterError(
                f"{self._algorithm} has no parameter {name!r}. Use {', '.join(known)}."
            )
        return known[name]

    def set(self, name: str, value: Any) -> None:
        """A number may be given as text."""
        kind = type(self.get(name))
        try:
            self._given[name] = kind(value if kind is str else float(value))
        except (TypeError, ValueError, OverflowError):
            raise ParameterError(f"{name} is {value!r}, but must be a number.") from None

    def train(self, model: FilePath, holdout: int = -1) -> None:
        """The instances of group `holdout` are only scored. An empty `model` writes no file."""
        given = {_SKLEARN_NAMES.get(n, n.replace(".", "_")): v for n, v in self._given.items()}
        own = {"verbose": self.verbose, "n_jobs": self.n_jobs, "batch_size": self.batch_size}
        crf = CRF(self._algorithm, **own, **given)  # type: ignore[arg-type]
        train, dev = (
            [(x, y) for x, y, group in self._instances if (group == holdout) == is_held_out]
            for is_held_out in (False, True)
        )
        if not train:
            raise ParameterError("There is nothing to train on. Call append first.")
        crf.fit(*map(list, zip(*train, strict=True)), *map(list, zip(*dev, strict=True)))
        self.logparser = crf.training_log_
        if model:
            crf.export(model)


def _copied(item: Any) -> Any:
    """Most items hold only text and numbers, and a deep copy of them would be 50 times slower."""
    values = item.values() if isinstance(item, dict) else item
    is_flat = isinstance(item, dict | list) and {str, bool, int, float} >= set(map(type, values))
    return item.copy() if is_flat else copy.deepcopy(item)


def __getattr__(name: str) -> Any:
    """The real `Tagger` and `ItemSequence`, so that a program need change only its import."""
    if name not in ("Tagger", "ItemSequence"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("pycrfsuite"), name)
