"""A trained model in memory."""

import contextlib
import functools
import io
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from hpcstruct.api.data import (
    fixed_column,
    is_path,
    labelled,
    spelt_sentences,
    unlabelled,
)
from hpcstruct.api.ranks import collectively, keyword_errors
from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.guard import FilePath, is_run_file, refuse_inputs
from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.notes import withheld
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.encoder.files import use_encoder
from hpcstruct.formats.crfsuite_model.file import is_crfsuite_model
from hpcstruct.formats.hdf5 import read_open_tree, read_tree, write_tree
from hpcstruct.formats.output import open_output
from hpcstruct.formats.text.sentences.listed import kind_of
from hpcstruct.models import stored
from hpcstruct.models.abilities import (
    ExportingModel,
    FixedLabelModel,
    ListModel,
    ListTrainedModel,
    RawTextModel,
    having,
)
from hpcstruct.models.base import Model
from hpcstruct.models.custom.model import model_class_of, read_only
from hpcstruct.models.custom.structure import Structure
from hpcstruct.models.lists import Batch, listed
from hpcstruct.mpi.team import Team
from hpcstruct.prediction import confidence, spans
from hpcstruct.prediction.examples import predict_examples
from hpcstruct.prediction.labelling import Request, label_file, read_as_trained, usual_reading
from hpcstruct.prediction.texts import annotations

_COUNT = Option("count", int, None, "answers for each sentence", minimum=1)


class Predictor:
    """Made by `train` and `load`. Each process has its own, and pickles hold the model file.

    Under a launcher a rank predicts alone, unless all make the same call with `collective`.
    """

    _sources: tuple[Path, ...] = ()
    """The file that it was loaded from, if any."""

    def __init__(
        self, tree: Tree, structure: Structure | None = None, history: list[Tree] | None = None
    ) -> None:
        self._weights = aligned_zeros(len(tree["weights"]), np.dtype(np.float32))
        self._weights[:] = tree["weights"]
        self._tree = {**tree, "weights": self._weights}
        self._structure = structure
        if structure is None:
            self._loaded = stored.from_tree(self._tree)
        else:
            own = model_class_of(structure)(tree["structure"])
            self._loaded = stored.StoredModel(own, self._weights, tree["training"])
        self._model: Model = self._loaded.model
        self.history: list[Tree] = history or []
        """The lines of `metrics.jsonl`, one per epoch. A model file does not hold them."""

    @property
    def weights(self) -> Array:
        """Float32, read-only."""
        return read_only(self._weights)

    @property
    def settings(self) -> Tree:
        """Every job key, as it was in training. `train(**settings)` makes the same model."""
        # Predicting should not have to wait for this import.
        from hpcstruct.workflows.settings import training_settings

        return training_settings(self._tree)

    @property
    def labels(self) -> list[str]:
        """The labels or relations that the model can predict."""
        return list(map(str, self._model.label_names()))

    def named_weights(self) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each named weight that is not zero: its feature, its label or label pair, its value."""
        return self._model.named_weights(self._weights)

    def predict(self, data: Any, *, fixed: Any = None, collective: bool = False) -> list[Any]:
        """An answer for each example of a list or a file.

        A tagger's is a list of labels, and a parser's a list of (head, relation). With dense
        features it is an array of labels, and for a lattice an array of rows and columns.
        For a tagger, `fixed` gives each word the label that it must get, or None.
        """
        with collectively(collective) as team:
            if self._structure is not None and fixed is None:
                return self._decode_own(self._structure, data, team)
            batch, examples = team.together(lambda: self._encoded(data, fixed))
            if batch.dataset is None:
                return batch.split([])
            predicted = predict_examples(self._model, examples, self._weights, team)
            return self._list_model.to_lists(batch, predicted)

    def annotate(self, text: str | Iterable[str], *, conllu: bool = False) -> Any:
        """A pipeline's sentences in raw text. Each word is a dict of its CoNLL-U fields.

        It also has `start` and `end`, the word's place in the text. With `conllu`, the result is
        that text instead. A list of texts gives a list of results, and an iterator an iterator.
        """
        model = having(RawTextModel, self._model, "`annotate`")
        if isinstance(text, str):
            return next(annotations(model, self._weights, [text], conllu, is_numbered=False))
        if isinstance(text, bytes | Mapping) or not isinstance(text, Iterable):
            raise InputError(f"`text` is {kind_of(text)}. Give a string, or several.")
        found = annotations(model, self._weights, text, conllu)
        return found if isinstance(text, Iterator) else list(found)

    def n_best(self, data: Any, count: int, *, fixed: Any = None) -> list[list[dict[str, Any]]]:
        """For each sentence up to `count` answers, best first, as `predict --n-best` gives them."""
        count = _COUNT.check(count.item() if isinstance(count, np.integer) else count, "count")
        with keyword_errors():
            analysis = confidence.best_answers(self._model, self._weights, count)
            return self._analysed(*self._encoded(data, fixed), analysis)

    def marginals(self, data: Any, *, fixed: Any = None) -> list[list[dict[str, float]]]:
        """For each word of each sentence, the probability that a chain gives each label."""
        with keyword_errors():
            analysis = confidence.marginals(self._model, self._weights)
            return self._analysed(*self._encoded(data, fixed), analysis)

    def spans(
        self, data: Any, *, texts: Any = None, fixed: Any = None
    ) -> list[list[dict[str, Any]]]:
        """For each sentence its chunks, as `predict --spans` gives them.

        Offsets are into the sentence's entry of `texts`, or else into its words joined by spaces.
        A sentence may also be one string, which is split at its spaces.
        """
        with keyword_errors():
            chunker = spans.chunker_of(self._model, "`spans`")
            data = data if is_path(data) else listed("data", data)
            if not is_path(data) and all(isinstance(sentence, str) for sentence in data):
                texts, data = data, [sentence.split() for sentence in data]
            batch, examples = self._encoded(data, fixed)
            sentences = spelt_sentences(batch, texts)

            def analyse(examples: Examples, number: int) -> list[Tree]:
                return spans.spans_of(chunker, examples, number, self._weights, *sentences[number])

            return self._analysed(batch, examples, analyse)

    def predict_file(
        self,
        path: FilePath,
        output: FilePath,
        *,
        format: str | None = None,
        encoding: str | None = None,
        keep_labels: bool = False,
        offsets: bool = False,
        confidence: bool = False,
        collective: bool = False,
    ) -> None:
        """Write a file with its predictions filled in, as `hpcstruct predict` does."""
        paths, usual = (os.fspath(path), os.fspath(output)), usual_reading(self._tree["training"])
        request = Request(
            *paths, format, encoding, keep_labels, offsets=offsets, confidence=confidence, **usual
        )
        with collectively(collective) as team:
            team.on_root(lambda: refuse_inputs([paths[1]], self._sources))
            label_file(self._loaded, request, team)

    def score(self, data: Any, *, collective: bool = False) -> dict[str, float]:
        """The scores on labelled data, given as `dev` is in training."""
        model = self._model

        def read() -> Any:
            if is_path(data):
                return read_as_trained(model, self._tree["training"], os.fspath(data))
            format = having(ListTrainedModel, model, "data in memory").list_format
            return labelled(type(model), "data", data, format)

        with collectively(collective) as team:
            dataset = team.together(read)
            predicted = self._predicted(dataset, team)
            return team.together(lambda: model.score(dataset, predicted))

    def warm_up(self) -> None:
        """Load or compile every kernel that predicting needs, so that no later call waits."""
        model = self._model
        if not isinstance(model, ListModel) or not (data := model.made_up_examples()):
            return
        calls = [self.predict, self.marginals, self.spans, lambda data: self.n_best(data, 2)]
        calls.append(lambda data: self.predict(data * 2))  # One sentence alone is read another way.
        with warnings.catch_warnings(action="ignore"), withheld():
            for call in [*calls, lambda _: self.annotate("A dog's day. Two.")]:
                with contextlib.suppress(InputError):  # The model lacks that ability.
                    call(data)

    def save(self, path: FilePath) -> None:
        """Write a `model.h5`, whole or not at all. One rank may call it, or all."""
        if is_run_file(path):
            with contextlib.suppress(InputError):  # The run may have stored this very model there.
                if np.array_equal(read_tree(path, "model")["weights"], self._weights):
                    return
        refuse_inputs([path], filter(is_crfsuite_model, self._sources))
        with open_output(os.fspath(path), "model") as file:
            file.write(self._as_bytes())

    def export(self, path: FilePath) -> None:
        """Write a chain that was trained on named features as a CRFsuite model."""
        refuse_inputs([path], self._sources)
        with open_output(os.fspath(path)) as file:
            file.write(having(ExportingModel, self._model, "export").as_crfsuite(self._weights))

    def __repr__(self) -> str:
        return f"<Predictor {self._model.name}: {self._model.describe()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_bytes, (self._as_bytes(), self._structure, self.history)

    @classmethod
    def _from_bytes(cls, data: bytes, structure: Structure | None, history: list[Tree]) -> Self:
        return cls(read_open_tree(io.BytesIO(data), "the pickle", "model"), structure, history)

    def _as_bytes(self) -> bytes:
        file = io.BytesIO()
        write_tree(file, "model", self._tree)
        return file.getvalue()

    @functools.cached_property
    def _list_model(self) -> ListModel:
        return having(ListModel, self._model, "This call")

    def _encoded(self, data: Any, fixed: Any) -> tuple[Batch, Examples]:
        keeper = None if fixed is None else having(FixedLabelModel, self._model, "`fixed`")
        batch = unlabelled(self._list_model, self._tree["training"], data)
        examples: Examples = {}
        if batch.dataset is not None:
            examples = self._model.encode(self._loaded.with_tags(batch.dataset))
        if examples and keeper is not None:
            labels = fixed_column(batch, fixed)
            examples = keeper.with_fixed_labels(batch.dataset, examples, self._weights, labels)
        return batch, examples

    def _analysed(
        self, batch: Batch, examples: Examples, analyse: confidence.Analysis
    ) -> list[list[Tree]]:
        if warning := self._loaded.probability_warning:
            warnings.warn(warning, stacklevel=3)
        numbers = itertools.count()
        bounds = itertools.pairwise(batch.offsets)
        return [analyse(examples, next(numbers)) if end > start else [] for start, end in bounds]

    def _predicted(self, dataset: Any, team: Team) -> Array:
        model = self._model
        examples = team.together(lambda: model.encode(self._loaded.with_tags(dataset)))
        return predict_examples(model, examples, self._weights, team)

    def _decode_own(self, structure: Structure, data: Any, team: Team) -> list[Any]:
        inputs = team.together(lambda: listed("data", data))
        own = [structure.decode(x, self.weights) for x in inputs[team.rank :: team.size]]
        for rank, found in enumerate(team.gather_to_all(own)):
            inputs[rank :: team.size] = found
        return inputs


def load(
    path: FilePath,
    structure: Structure | type[Structure] | None = None,
    *,
    encoder: FilePath | None = None,
    device: str = "cpu",
) -> Predictor:
    """Read a model file, or a run's folder. No code in the file is run, and no MPI is needed.

    The model of a `Structure` needs its class, which is called with the stored `state`, or an
    instance. `encoder` says where the model's encoder is, if it has moved.
    """
    with keyword_errors():
        tree = stored.read_model_tree(os.fspath(path), may_be_own=structure is not None)
    predictor = Predictor(tree, None if structure is None else _instance(structure, tree, path))
    if encoder is not None or device != "cpu":
        with keyword_errors():
            use_encoder(predictor._model, Team(), os.fspath(encoder) if encoder else None, device)
    predictor._sources = (stored.model_file(os.fspath(path)).absolute(),)
    return predictor


def _instance(structure: Structure | type[Structure], tree: Tree, path: FilePath) -> Structure:
    kind = structure if isinstance(structure, type) else type(structure)
    if not issubclass(kind, Structure):
        raise InputError(f"{kind.__name__} is no Structure. Give the class that was trained.")
    if tree["model"] != stored.OWN_PREFIX + kind.__name__:
        cause = f"this is a model of {tree['model'].removeprefix(stored.OWN_PREFIX)!r}"
        raise bad_file(path, f"{cause}, not of {kind.__name__}", "Give the class that was trained")
    if isinstance(structure, type):
        try:
            structure = structure(**tree["structure"]["arguments"])
        except TypeError as error:
            cause = f"{kind.__name__} cannot be made from its stored state ({error})"
            raise bad_file(path, cause, "Give an instance in place of the class") from None
    return structure
