"""A chain CRF with the parameters, methods and attributes of sklearn-crfsuite's."""

import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from hpcstruct.api.data import FilePath, is_path, labelled
from hpcstruct.api.predictor import Predictor, load
from hpcstruct.api.training import train_as
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.attributes import Item
from hpcstruct.formats.text.sentences.column import Attributes, offsets_of
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.lists import as_sentences, listed
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.sklearn.launching import train_on_ranks
from hpcstruct.sklearn.metrics import Labels, flat_accuracy_score
from hpcstruct.sklearn.parameters import ParameterError, job_keys, rank_count
from hpcstruct.sklearn.training_log import TrainingLog, label_counts
from hpcstruct.training.caller import Caller

Sequences = Iterable[Iterable[Item]]
Weights = dict[tuple[str, str], float]
_IDLE_RANKS = "batch_size is {}, which leaves some of {} jobs idle. Give batch_size={} or so."


class _Fitted:
    """A predictor with cached tables of its weights. Pickling leaves the tables out."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fitted, (self.predictor,)

    @functools.cached_property
    def tables(self) -> tuple[Weights, Weights]:
        """The weights of states, and of transitions."""
        states: Weights = {}
        transitions: Weights = {}
        for name, labels, weight in self.predictor.named_weights():
            if len(labels) == 1:
                states[name, labels[0]] = weight
            else:
                transitions[labels[0], labels[1]] = weight
        return states, transitions


@dataclass(eq=False, repr=False)
class CRF(BaseEstimator):
    """A linear-chain CRF on lists of feature dicts, or of lists of feature names.

    None stands for CRFsuite's default. `fit` refuses by name a parameter that hpcstruct lacks.
    Two are new: `n_jobs` ranks train together, and `batch_size` sequences (by default 1) make one
    update of l2sgd, ap or pa. The fitted attributes are None until there is a model.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: FilePath | None = None
    keep_tempfiles: bool = False
    trainer_cls: type | None = None
    n_jobs: int | None = None
    batch_size: int | None = None

    def fit(
        self, X: Sequences, y: Labels, X_dev: Sequences | None = None, y_dev: Labels | None = None
    ) -> Self:
        """Dev data is scored after each iteration, but does not choose among them."""
        settings, ranks = job_keys(self.get_params(deep=False)), rank_count(self.n_jobs)
        if (X_dev is None) != (y_dev is None):
            raise ParameterError("Only one of X_dev and y_dev is given. Give both or neither.")
        data = self._dataset("X", X, y)
        if settings["batch_size"] < ranks and settings["learner"] != "lbfgs":
            warnings.warn(
                _IDLE_RANKS.format(settings["batch_size"], ranks, 8 * ranks), stacklevel=2
            )
        caller = Caller(
            {"train": data}, wants_last_epoch=True, dev_facts=label_counts, calibrates_spans=False
        )
        if X_dev is not None:
            caller.data["dev"] = self._dataset("X_dev", X_dev, y_dev)
        predictor = _train(caller, settings, ranks)
        self._fitted = _Fitted(predictor)
        if self.model_filename is not None:
            predictor.save(self.model_filename)
        return self

    def predict(self, X: Sequences) -> Array:
        """An array of objects, with a list of labels for each sequence."""
        return np.array(self._require().predictor.predict(_sequences("X", X)), dtype=object)

    def predict_single(self, xseq: Iterable[Item]) -> list[str]:
        return self._require().predictor.predict([items_of(xseq)])[0]

    def predict_marginals(self, X: Sequences) -> Array:
        """As `predict`, with a dict of each label's probability in place of a label."""
        return np.array(self._require().predictor.marginals(_sequences("X", X)), dtype=object)

    def predict_marginals_single(self, xseq: Iterable[Item]) -> list[dict[str, float]]:
        return self._require().predictor.marginals([items_of(xseq)])[0]

    def score(self, X: Sequences, y: Labels) -> float:
        """The share of items that are labelled right."""
        return flat_accuracy_score(_label_rows(y), self.predict(X))

    def export(self, path: FilePath) -> None:
        """Write the model in CRFsuite's format."""
        self._require().predictor.export(path)

    @property
    def classes_(self) -> list[str] | None:
        fitted = self._find()
        return None if fitted is None else fitted.predictor.labels

    @property
    def state_features_(self) -> Weights | None:
        """By (attribute, label), the weights that are not zero."""
        fitted = self._find()
        return None if fitted is None else fitted.tables[0]

    @property
    def transition_features_(self) -> Weights | None:
        """By (label, next label), the weights that are not zero."""
        fitted = self._find()
        return None if fitted is None else fitted.tables[1]

    @property
    def attributes_(self) -> list[str] | None:
        weights = self.state_features_
        return None if weights is None else list(dict.fromkeys(name for name, _ in weights))

    @property
    def num_attributes_(self) -> int | None:
        names = self.attributes_
        return None if names is None else len(names)

    @property
    def size_(self) -> int | None:
        """The bytes of the model file."""
        fitted = self._find()
        if fitted is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            fitted.predictor.save(path := os.path.join(folder, "model.h5"))
            return os.path.getsize(path)

    @property
    def training_log_(self) -> TrainingLog | None:
        fitted = self._find()
        history = fitted.predictor.history if fitted else []
        return TrainingLog(history) if history else None

    @property
    def tagger_(self) -> NoReturn:
        raise AttributeError(
            "hpcstruct lacks tagger_, which is python-crfsuite's. Use predict_single, "
            "predict_marginals_single, state_features_ or transition_features_."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return self._find() is not None

    def _dataset(self, name: str, X: Sequences, y: Labels | None) -> Corpus:
        try:
            pair = _sequences(name, X), _label_rows(y)
            data = labelled(Chain, name, pair, "crfsuite")
        except InputError as error:
            raise ParameterError(*error.args) from None
        return _without_zeros(data) if (self.min_freq or 0) > 0 else data

    def _find(self) -> _Fitted | None:
        path = self.model_filename
        if "_fitted" not in vars(self) and path is not None and os.path.exists(path):
            predictor = load(path)
            if predictor.settings["model"] != Chain.name:
                raise bad_file(path, "this is no chain model", "Load it with hpcstruct.api.load")
            self._fitted = _Fitted(predictor)
        return vars(self).get("_fitted")

    def _require(self) -> _Fitted:
        fitted = self._find()
        if fitted is None:
            absent = f", and {self.model_filename} does not exist" if self.model_filename else ""
            raise NotFittedError(f"This CRF has not been fitted{absent}. Call fit first.")
        return fitted


def _sequences(name: str, X: Sequences) -> Any:
    return X if is_path(X) else list(map(items_of, listed(name, X)))


def items_of(sequence: Any) -> Any:
    """A `pycrfsuite.ItemSequence` cannot be iterated over, but lists its items as dicts."""
    is_wrapped = not isinstance(sequence, Iterable) and hasattr(sequence, "items")
    return sequence.items() if is_wrapped else sequence


def _label_rows(y: Labels | None) -> list[list[Any]]:
    # Word segmenters give a sequence's labels as one string, such as "BMES".
    rows = [list(row) if isinstance(row, str) else row for row in listed("y", y)]
    return [list(map(_label_text, row)) for row in as_sentences("y", rows)]


def _label_text(label: Any) -> Any:
    return label.decode("utf-8", "surrogateescape") if isinstance(label, bytes) else label


def _train(caller: Caller, settings: dict[str, Any], ranks: int) -> Predictor:
    try:
        if ranks > 1:
            return train_on_ranks(caller, settings, ranks)
        return train_as(caller, None, settings, with_others=False)
    except DivergedError as error:
        if settings["learner"] != "sgd":
            raise
        advice = "Leave calibration_eta out" if "gain" in settings else "Give calibration_eta=0.01"
        raise DivergedError(f"Training diverged. {advice}, or use algorithm='lbfgs'.") from error


def _without_zeros(data: Corpus) -> Corpus:
    """CRFsuite's frequency is a sum of values, so a feature that is False does not count."""
    assert data.attributes is not None
    starts, names, *_ = data.attributes
    values = data.attributes.all_values()
    is_kept = values != 0
    kept = Column(names.ids[is_kept], names.names), values[is_kept]
    return dataclasses.replace(data, attributes=Attributes.of(offsets_of(is_kept)[starts], *kept))
