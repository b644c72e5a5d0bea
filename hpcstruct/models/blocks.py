"""Building a model from a corpus that it sees only a block of sentences at a time.

A model first surveys the blocks, in as many passes as it needs, to choose its labels and features.
It then encodes each block on its own. Data in memory is the case of one block and one rank.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.unknown import Blanks
from hpcstruct.models.abilities import GrowingModel
from hpcstruct.scoring.labels import total_scores

T = TypeVar("T")
Encoder = Callable[[Any], Examples]
"""Turns one block into training examples, answers included.

The blocks' arrays are joined end to end. `offsets` and each `X_bounds` are running totals from 0.
`X_bounds` has the same number of entries for each site, and indexes `X_rows` and `X_values`. Any
other array has a row for each site or for each example.
"""


class Size(NamedTuple):
    weights: int
    features: int
    """Those that the model lists, as opposed to hashing them."""


class Blocks:
    """A corpus as consecutive `Dataset`s. This class has one, and a subclass has them on disk.

    Every rank runs the same survey, so `deal`, `map`, `once` and `recall` are collective. The
    result must not depend on where the blocks are cut.
    """

    is_root = True
    """Whether this is the rank that speaks to the user."""
    ranks = 1
    """How many ranks share the work."""

    def __init__(self, data: Any) -> None:
        self.path: str = data.path
        self.site_count = int(data.offsets[-1])
        self._data = data
        self._scratch: dict[str, Array] = {}

    def __len__(self) -> int:
        return 1

    def __getitem__(self, number: int) -> Any:
        return self._data

    def deal(self, count: int, work: Callable[[int], T], activity: str) -> list[T]:
        """Divide `work(0)` to `work(count - 1)` among the ranks. Each rank gets all the results.

        Results should be small; large ones go through `put`. `activity` is for the screen.
        """
        return [work(number) for number in range(count)]

    def map(self, work: Callable[[Any], T], activity: str) -> list[T]:
        """`deal`, for work that takes each block."""
        return self.deal(len(self), lambda number: work(self[number]), activity)

    def once(self, work: Callable[[], Tree], keep_as: str | None = None) -> Tree:
        """Do `work` on one rank, and give each node one copy of the result."""
        return work()

    def recall(self, name: str) -> Tree | None:
        """What `once` kept under this name before the job was stopped."""
        return None

    def expect_features(self, count: int) -> None:
        """Collective. A job that lacks the memory to lay out so many is refused."""

    def put(self, name: str, array: Array) -> None:
        """Leave a flat array for any rank to `get` in a later pass."""
        self._scratch[name] = array

    def holds(self, name: str) -> bool:
        """Whether an array that was `put` before the job was stopped is still whole."""
        return False

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        return self._scratch[name][start:stop]

    def discard(self, prefix: str) -> None:
        """Free the arrays whose names start with `prefix`. Collective."""
        self._scratch = {k: v for k, v in self._scratch.items() if not k.startswith(prefix)}


class BlockModel(GrowingModel):
    action = "be built block by block"
    learns_trees: ClassVar[bool] = False
    """Whether it reads `Corpus.heads`."""

    @classmethod
    def choose_reading(cls, sample: Any, settings: Settings, old: Self | None) -> Tree:
        """Settings that fix how all blocks are read, chosen from the corpus's start.

        `old` is the model of a warm start. Without these settings, `survey` chooses by itself.
        """
        return {}

    @classmethod
    @abstractmethod
    def columns_read(cls, data: Any, settings: Settings) -> list[str]:
        """The columns of `data` that surveying, encoding and scoring use. A store keeps only these.

        The settings include those of `choose_reading`.
        """

    @classmethod
    def blanks(cls, sample: Any, settings: Settings) -> Blanks | None:
        """How to find the words that have no answer, which are left out. None keeps all."""
        return None

    @classmethod
    def entries_per_site(cls, sample: Any, settings: Settings) -> float:
        """How many features are listed at a site, as opposed to being hashed during the search."""
        return 0.0

    @classmethod
    @abstractmethod
    def search_state(cls, settings: Settings) -> Tree:
        """The entries of the state that only steer the search.

        Jobs that differ only in options of these names share an encoded corpus.
        """

    @classmethod
    @abstractmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        """Choose labels and features from the training data."""

    @abstractmethod
    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        """`grow`, with an encoder in place of the examples."""

    @abstractmethod
    def tally(self, data: Any, predicted: Array) -> Any:
        """What `scores` needs to know of one block's predictions."""

    def scores(self, tallies: list[Any]) -> dict[str, float]:
        """`score`, for all the blocks. Here each tally has the `Ratios` of one."""
        return total_scores(tallies)

    @abstractmethod
    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        """The size that this model of a sample would have with `growth` times the data.

        `half` is the model of half the sample, and the whole corpus has so many `sites`.
        """

    def size(self) -> Size:
        return Size(self.weight_count, 0)

    def score(self, data: Any, predicted: Array) -> dict[str, float]:
        return self.scores([self.tally(data, predicted)])

    @classmethod
    def build(cls, data: Any, settings: Settings) -> tuple[Self, Examples]:
        model, encode = cls.survey(Blocks(data), settings)
        return model, encode(data)

    def grow(self, weights: Array, data: Any, settings: Settings) -> tuple[Self, Examples, Array]:
        model, encode, start = self.survey_growth(weights, Blocks(data), settings)
        return model, encode(data), start
