"""What a structure must provide to be trained, stored and applied."""

import functools
import inspect
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.records import Records
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source

START, ANCHOR = "start_weights", "anchor_weights"
"""Entries of the training examples that hold a warm start's weights.

The perceptron and MIRA begin at START. Gradient learners learn a change from ANCHOR.
"""
SCALES = "feature_scales"
"""An entry of stored examples that spares `Model.feature_scales` its pass over them."""


class FeatureUse(NamedTuple):
    """How the training data uses each feature. The features' weights follow one another."""

    widths: Array  # its number of weights
    counts: Array  # float64: the sites at which it is not 0
    squares: Array  # float64: the sum of its squared values


class Model(ABC):
    """One structure. It holds no weights, and knows no learner and no strategy.

    Rank 0 reads, builds and encodes. Every rank then makes its own model from `state`, whose
    arrays and the examples' lie in memory that a node shares: never write to them. `ids` are
    int32 example numbers and `weights` are float32 [weight_count]. What is computed for one
    example must not depend on which others are decoded with it.
    """

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    outputs: ClassVar[int] = 1
    """Integers predicted per site."""
    takes: ClassVar[str | None] = None
    """What to give as --train, if the bundled sample of CoNLL-U does not suit this model."""

    weight_count: int

    def __init__(self, state: Tree) -> None:
        self.state = state

    @classmethod
    def preset(cls) -> Tree:
        """Its best known settings, from the `preset.toml` beside its source, if there is one."""
        path = Path(inspect.getfile(cls)).with_name("preset.toml")
        return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}

    @classmethod
    @abstractmethod
    def read(cls, path: str, settings: Settings) -> Any:
        """Read a whole labelled `Dataset`."""

    @classmethod
    @abstractmethod
    def build(cls, data: Any, settings: Settings) -> tuple[Self, Examples]:
        """Choose labels and features from the training data, and encode it with its answers."""

    @abstractmethod
    def encode(self, data: Any) -> Examples:
        """Encode data for `predict`; its labels, if any, are not needed."""

    def with_vectors(self, data: Any) -> Any:
        """The data with the vectors of this model's encoder, if it has one."""
        return data

    @abstractmethod
    def describe(self) -> str:
        """What is predicted from what, for the screen."""

    def label_names(self) -> list[str]:
        return []

    def named_weights(self, weights: Array) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each weight that has a name and is not zero: feature, label or labels, and value."""
        return iter(())

    def costs(self, examples: Examples) -> Array:
        """Float64 [examples], proportional to the time that decoding each takes."""
        return np.diff(examples["offsets"]).astype(np.float64)

    def feature_scales(self, examples: Examples) -> Array | None:
        """Float32 [weight_count]: the root mean square of each weight's feature where it is not 0.

        None if every scale is 1, as with indicators and standardised features. It takes one pass
        over the training examples, in memory that does not grow with them.
        """
        return None

    def scratch_bytes(self, examples: Examples) -> int:
        """Roughly the most memory that one rank needs to decode any of the examples."""
        return 0

    def stored_state(self) -> Tree:
        """The state for `model.h5`, which may lack what `__init__` can work out again."""
        return self.state

    def initial_weights(self, examples: Examples, weights: Array) -> None:
        """Set the starting point, if it is not zero."""
        if START in examples:
            weights[:] = examples[START]

    @abstractmethod
    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        """Fill the examples' rows of `out`, int32 [sites, outputs]."""

    def predict_in_parts(
        self, examples: Examples, weights: Array, count: int, deal: Callable[[Any], list[Any]]
    ) -> Any:
        """What `score` and `render` take. `deal` does `count` tasks, and lists their results."""
        offsets, ids = examples["offsets"], np.arange(len(examples["offsets"]) - 1, dtype=np.int32)
        predicted = np.zeros((offsets[-1], self.outputs), np.int32)
        if count == 1:
            deal([lambda: self.predict(examples, ids, weights, predicted)])
            return predicted
        owners = np.empty(len(ids), np.int32)
        owners[np.argsort(self.costs(examples), kind="stable")] = ids % count
        sites = np.repeat(owners, np.diff(offsets))

        def part(number: int) -> Array:
            self.predict(examples, ids[owners == number], weights, predicted)
            return predicted[sites == number]

        for number, found in enumerate(deal([functools.partial(part, n) for n in range(count)])):
            predicted[sites == number] = found
        return predicted

    @abstractmethod
    def score(self, data: Any, predicted: Array) -> dict[str, float]:
        """Scores in per cent. The last one picks the best epoch.

        Training first calls this with all zeros, so that unusable dev data is refused early.
        """

    @abstractmethod
    def open_input(self, path: str, settings: Settings) -> Source:
        """Open data to label. `settings` has `format` and `encoding`, which may be None."""

    @abstractmethod
    def render(self, data: Any, predicted: Array) -> Any:
        """One block with its predictions, as its source's writer takes it."""


class MarginModel(Model):
    """A model that the perceptron and MIRA can train."""

    @abstractmethod
    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        """Append a record for each of an example's `k_best` candidates that beats gold."""


class ProbabilisticModel(Model):
    """A model that gradient learners can train. Its loss is -log p(gold), unregularised.

    If the examples have an ANCHOR, gradients are taken with it added to the weights. The learner
    then learns a change, and its penalty pulls towards the anchor and not towards zero.
    """

    def feature_use(self, examples: Examples) -> FeatureUse | None:
        """What a gain for each feature is chosen from, or None if one gain suits all weights.

        No run of weights in a gradient's record may then span two features.
        """
        return None

    @abstractmethod
    def gradients(
        self,
        examples: Examples,
        ids: Array,
        weights: Array,
        scale: float,
        direction: Array | None,
        records: Records,
    ) -> None:
        """Append each example's gradient at `scale * weights`.

        The LOSS fields of an example's records sum to its loss. With a `direction`
        (float32 [weight_count]), a second channel holds the Hessian times that vector.
        """

    @abstractmethod
    def add_gradient(self, examples: Examples, ids: Array, weights: Array, total: Array) -> float:
        """Add the examples' gradients to `total`, float64 [weight_count]; return their loss."""


SHARD_EXAMPLES = 8
"""A minibatch of a `DenseModel` is cut into shards of at most so many examples."""


class DenseModel(Model):
    """A model of layers, whose gradient touches most weights. Adam trains it."""

    @abstractmethod
    def gradient(
        self, examples: Examples, ids: Array, weights: Array, seed: tuple[int, ...]
    ) -> tuple[float, list[tuple[slice, Array]]]:
        """The examples' summed loss, and parts of its float32 gradient. `seed` decides dropout."""


def data_facts(model: Model, examples: Examples) -> Tree:
    """What takes a pass over the training examples to find, so that a store keeps it."""
    use = model.feature_use(examples) if isinstance(model, ProbabilisticModel) else None
    return {"use": use and use._asdict(), "scales": model.feature_scales(examples)}


def longest_example(examples: Examples) -> int:
    return int(np.diff(examples["offsets"]).max(initial=0))
