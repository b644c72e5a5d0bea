"""What a strategy must provide to the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.learners.base import Learner
from hpcstruct.models.base import Model
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.phases import PhaseClock

ShouldPause = Callable[[int], bool]
"""Takes the number of examples done in this epoch; True if this rank wants all to pause."""


class Pager:
    """Makes examples ready for use. Those in memory always are, so this class does nothing."""

    def check(self, ids: Array) -> None:
        """Must precede any use of the examples. Raises if they are damaged."""

    def begin_epoch(self, seed: int, epoch: int) -> None:
        """Learn the order in which `follow` is to read ahead."""

    def follow(self, examples_done: int) -> None:
        """Start reading what the epoch needs next."""

    def in_order(self, ids: Array) -> Iterator[Array]:
        """Checked runs of the rising `ids`."""
        yield ids


@dataclass(frozen=True)
class Task:
    """The model, data and learner to train, and the ranks that do it."""

    team: Team
    model: Model
    examples: Examples
    learner_class: type[Learner]
    settings: Settings
    pager: Pager = field(default_factory=Pager)

    @property
    def example_count(self) -> int:
        return len(self.examples["offsets"]) - 1


class Strategy(ABC):
    """Owns the learner and its memory. Every method is called on all ranks together."""

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    defaults: ClassVar[Settings] = {}
    """Defaults that replace the model's under this strategy."""
    accepts: ClassVar[type[Learner]]
    """The kind of learner that it can drive. Strategies for different kinds may share a name."""

    learner: Learner
    converged = False
    """True on rank 0 once further epochs would change nothing."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.team = task.team
        examples = task.examples
        self.costs = examples["costs"] if "costs" in examples else task.model.costs(examples)
        self.phases = PhaseClock()
        """Restarted by the loop before each `advance`."""

    @classmethod
    def bytes_per_weight(cls, team: Team, learner: type[Learner], settings: Settings) -> int:
        """The most bytes that one node holds per weight, for the memory estimate."""
        return learner.bytes_per_weight(settings)

    def warm_up(self) -> None:  # noqa: B027
        """Run a step's kernels once, changing no state, so that they compile. Not collective."""

    def warm_up_sharing(self) -> None:  # noqa: B027
        """`warm_up`, for the kernels that only several ranks need."""

    @abstractmethod
    def start(self, state: Tree | None) -> None:
        """Begin afresh, or from rank 0's `state`, which any number of ranks may have saved."""

    @abstractmethod
    def advance(self, epoch: int, should_pause: ShouldPause) -> bool:
        """Work on `epoch` (from 1) until it ends (True) or any rank asks to pause (False).

        On return a checkpoint is safe. An `HpcstructError` is raised on all ranks or none.
        """

    @abstractmethod
    def state(self) -> Tree:
        """Everything that `start` needs to resume. Only rank 0's result is complete."""

    def write_weights(self, out: Array) -> None:
        """Fill rank 0's `out`, a `node_array`, with the weights to predict with."""
        if self.team.is_root:
            self.learner.write_weights(out)

    def epoch_facts(self) -> Tree:
        """JSON values about the epoch just ended, for rank 0's metrics line."""
        return {}

    def advice(self, phase_seconds: dict[str, float]) -> str | None:
        """Suggest how to use the ranks better, given the seconds that a run spent per phase."""
        return None
