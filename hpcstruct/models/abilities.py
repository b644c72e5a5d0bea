"""What a model may offer beyond training and predicting. It subclasses those that it has."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar, cast

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import either
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.layouts.documents import Document, Passage
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models import MODELS
from hpcstruct.models.base import Model
from hpcstruct.models.lists import Batch


class Ability(Model):
    action: ClassVar[str]
    """Completes "a model that can" in the message that refuses the models without it."""


class ListTrainedModel(Ability):
    """`name` is what error messages call the data, and `inputs` has an entry per example."""

    action = "learn from Python lists"
    list_format: str | None = None
    """The `format` in which a trained model wants its labelled lists read."""

    @classmethod
    @abstractmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Any:
        """A labelled `Dataset`. Without `answers`, the inputs must hold their own labels."""


class ListModel(ListTrainedModel):
    action = "take and return Python lists"

    @abstractmethod
    def batch_of(self, name: str, inputs: list[Any]) -> Batch:
        """Data to label."""

    @abstractmethod
    def to_lists(self, batch: Batch, predicted: Array) -> list[Any]:
        """Each example's prediction, from int32 [sites, outputs]."""

    def made_up_examples(self) -> list[Any]:
        """Input for `batch_of` that makes predicting use all its kernels. It may be empty."""
        return [[{"form": "a"}, {"form": "Dog"}]]


class GrowingModel(Ability):
    action = "take on the labels and features of new data"

    @abstractmethod
    def grow(self, weights: Array, data: Any, settings: Settings) -> tuple[Self, Examples, Array]:
        """The enlarged model, `data` as its training examples, and its first weights.

        Under those weights, every structure that the old model knew keeps its score.
        """

    def has_setting(self, key: str, value: Any, before: Any) -> bool:
        """Whether `value` means the same as `before`, the value used in training."""
        return bool(value == before)


class RankingModel(Ability):
    action = "list its best answers"

    @abstractmethod
    def best_answers(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> list[Tree]:
        """Up to `count` answers as JSON objects with a `score`, best first."""


class MarginalModel(Ability):
    action = "give each label's probability"
    temperature = 1.0
    """What the scores are divided by before they become probabilities."""

    def fit_temperature(self, data: Any, weights: Array) -> float | None:
        """The `temperature` that suits labelled `data` best, or None if that cannot be told."""
        return None

    @abstractmethod
    def label_probabilities(self, examples: Examples, example: int, weights: Array) -> Array:
        """Float64 [sites, labels], in the order of `label_names`."""


class FixedLabelModel(Ability):
    action = "keep given labels and predict the rest"

    @abstractmethod
    def with_fixed_labels(
        self, data: Any, examples: Examples, weights: Array, fixed: Column | None
    ) -> Examples:
        """Examples whose predictions keep the `fixed` labels, or else those that `data` has."""

    def render_kept(self, data: Any, predicted: Array) -> Any:
        return self.render(data, predicted)


class ConfidentModel(Ability):
    action = "say how sure it is of each word's tag and arc"

    @abstractmethod
    def require_confidence(self) -> None:
        """Refuse a model that was not calibrated."""

    @abstractmethod
    def confidences(self, examples: Examples, weights: Array) -> tuple[Array, Array]:
        """The probability that each word is right, and that each whole sentence is."""


class ExplainingModel(MarginalModel):
    action = "name the features behind a label"

    @abstractmethod
    def explain(
        self, examples: Examples, example: int, word: int, weights: Array, against: str | None
    ) -> Tree:
        """Why `word` (from 0) got its label rather than `against`, or than the next best."""


class ChunkingModel(Ability):
    action = "find chunks"
    span_calibration: list[float] | None = None
    """The logistic regression from the logit of a chunk's probability to a truer one."""

    def fit_span_calibration(self, data: Any, weights: Array) -> list[float] | None:
        """The `span_calibration` that suits labelled `data`, or None if that cannot be told."""
        return None

    @abstractmethod
    def require_chunks(self, asker: str) -> None:
        """Refuse a model whose labels are not chunk tags."""

    @abstractmethod
    def chunks(self, examples: Examples, example: int, weights: Array) -> list[Tree]:
        """The predicted chunks: `type`, `word_start`, `word_end`, and if known `probability`."""


class BalancingModel(Ability):
    """It has the option `balance_recall`."""

    action = "trade precision against recall"

    @abstractmethod
    def fit_entity_bias(
        self, weights: Array, tallies: Callable[[Array], list[Any]], temperature: float
    ) -> float:
        """The bias with the best chunk F1. `tallies` gives those of the dev data, for weights."""

    @abstractmethod
    def with_bias(self, weights: Array, bias: float) -> Array:
        """New weights, under which an entity scores so much more."""


class ExportingModel(Ability):
    action = "be written as a CRFsuite model"

    @abstractmethod
    def as_crfsuite(self, weights: Array) -> bytes:
        """The file. What that format cannot hold is refused by name."""


class TagReadingModel(Ability):
    action = "read another model's predicted tags"
    columns: list[str]
    """The CoNLL-U columns that it reads, as its `input_columns` option chose them."""


class StagedModel(GrowingModel):
    """It is put together from other models, which a workflow trains."""

    action = "be trained in stages"

    @classmethod
    def build(cls, data: Any, settings: Settings) -> tuple[Self, Examples]:
        raise InputError(f"A {cls.name} is trained in stages. Give the model of one stage instead.")

    def grow(self, weights: Array, data: Any, settings: Settings) -> tuple[Self, Examples, Array]:
        return *self.build(data, settings), weights

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        raise TypeError("Its predictions are columns, which `predict_in_parts` gives.")


class RawTextModel(Ability):
    """`format` is that of running text, of untokenised lines, or of tokenised ones."""

    action = "split raw text into sentences and words"

    @abstractmethod
    def passages(
        self,
        chunks: Iterator[str],
        waits: bool,
        weights: Array,
        format: str,
        document: Document | None,
    ) -> Iterator[Passage]:
        """Parts of a text that can be labelled apart. Unless it `waits`, none is held back."""

    @abstractmethod
    def tokenise(self, passages: list[Passage], weights: Array, format: str) -> Any:
        """Something with a `sentence_count`, which can be written `as_conllu`."""

    @abstractmethod
    def annotated(self, passages: list[Passage], weights: Array) -> list[list[list[Tree]]]:
        """For each passage its sentences, whose words are dicts of their fields and offsets."""


class DenseFeatureModel(Ability):
    """When `settings["kept_features"]` lists column numbers, `build` keeps those alone."""

    action = "choose among dense features"

    @classmethod
    @abstractmethod
    def dense_features(cls, data: Any, settings: Settings) -> Array | None:
        """The matrix [sites, features] to choose from, or None if the data has none."""


A = TypeVar("A", bound=Ability)


def class_with(ability: type[A], model: type[Model], asker: str) -> type[A]:
    """Return `model`, or refuse it by name. `asker` is the flag or command that needs it."""
    if issubclass(model, ability):
        return model
    able = [name for name, path in MODELS.items() if issubclass(load(path), ability)]
    raise InputError(
        f"{asker} needs a model that can {ability.action}, and {model.name} cannot. "
        f"Use {either(able)}."
    )


def having(ability: type[A], model: Model, asker: str) -> A:
    """`class_with`, for a trained model."""
    class_with(ability, type(model), asker)
    return cast(A, model)
