"""How much memory and disk a job needs. `train` and `plan` both ask here.

Memory means what the kernel cannot reclaim: the ranks' private and shared pages, but not the
mapped corpus. The constants were fitted to the peaks that `benchmarks/large.py` measures.
"""

from dataclasses import dataclass, replace

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.core.memory import format_bytes, free_disk, node_memory
from hpcstruct.core.types import Examples
from hpcstruct.formats.hdf5 import array_bytes
from hpcstruct.models.base import Model
from hpcstruct.models.blocks import BlockModel
from hpcstruct.mpi.team import Team
from hpcstruct.training.job.job import Job

_PROCESS_BYTES = 106e6  # Python, NumPy, Numba and MPI take this much in each rank.
_MESSAGE_BYTES = 10e6
_SENTENCE_BYTES, _SENTENCE_BYTES_A_RANK = 16, 12
_CHARACTER_BYTES, _WORD_BYTES, _ENTRY_BYTES = 2.2, 200, 24
_CHOOSING_BYTES = 250
"""For each feature, while rank 0 lays out their table."""
_INDEX_BYTES = 48
"""For each feature, in the hash table through which data is encoded."""
_DISK_BYTES_AN_ENTRY = 4.4
_KEPT_BYTES, _FIXED_BYTES = 12, 24
"""On disk for each word: its columns while it loads, and its encoding but for the features."""
_MARGIN = 1.05


def idle_bytes(team: Team) -> float:
    """What a node's ranks take before they have any data."""
    return _MARGIN * team.node_size * (_PROCESS_BYTES + _MESSAGE_BYTES * (team.size > 1))


@dataclass(frozen=True)
class Loading:
    """The text that a rank has in memory at once: a block of a store, or else all of it."""

    words: float = 0
    characters: float = 0
    entries_per_word: float = 0
    is_stored: bool = False

    @property
    def bytes(self) -> float:
        per_word = _WORD_BYTES + _ENTRY_BYTES * self.entries_per_word
        return _CHARACTER_BYTES * self.characters + per_word * self.words


@dataclass(frozen=True)
class Sizes:
    """A job's sizes, whether measured or projected from a sample."""

    words: float
    sentences: float
    weights: float
    features: float
    state: float
    """Bytes of the model's structure."""
    examples: float
    """Bytes of the encoded training data."""
    other: float
    """Bytes of the dev data, if that is in memory, and of a warm start's weights."""
    scratch: float

    @classmethod
    def of(cls, model: Model, examples: Examples, other: float = 0) -> "Sizes":
        return cls(
            words=int(examples["offsets"][-1]),
            sentences=len(examples["offsets"]) - 1,
            weights=model.weight_count,
            features=model.size().features if isinstance(model, BlockModel) else 0,
            state=array_bytes(model.state),
            examples=array_bytes(examples),
            other=other,
            scratch=model.scratch_bytes(examples),
        )

    def with_words(self, words: float) -> "Sizes":
        growth = words / self.words
        grown = {"sentences": self.sentences * growth, "examples": self.examples * growth}
        return replace(self, words=words, **grown)


@dataclass(frozen=True)
class Needs:
    """Bytes on the node of `team`."""

    job: Job
    team: Team
    loading: Loading

    def memory(self, sizes: Sizes | None = None, features: float = 0) -> int:
        """The peak of loading, training and resuming; without `sizes`, that of loading so far."""
        team, loading = self.team, self.loading
        readers = team.node_size if loading.is_stored else int(team.node == 0)
        peak = readers * loading.bytes
        choosing = _CHOOSING_BYTES * (sizes.features if sizes else features)
        if sizes is not None:
            encoding = peak + (sizes.state + _INDEX_BYTES * sizes.features) * loading.is_stored
            peak = max(encoding, self._training(sizes))
        peak = max(peak, choosing)
        return round(team.nodes_on_host * (_MARGIN * peak + idle_bytes(team)))

    def shared_memory(self, sizes: Sizes) -> int:
        """At most this part of `memory` lies in /dev/shm."""
        if self.team.node_size == 1:
            return 0
        training = self._fixed(sizes) + sizes.weights * (self._per_weight() + 4)
        encoding = 2 * sizes.state + _INDEX_BYTES * sizes.features * self.loading.is_stored
        return round(_MARGIN * max(training, encoding) + _MESSAGE_BYTES * self.team.node_size)

    def disk(self, sizes: Sizes) -> int:
        """The encoded corpus, and the run's model and three checkpoints."""
        learner = self.job.learner_class.bytes_per_weight(self.job.settings)
        store = max(sizes.examples + _KEPT_BYTES * sizes.words, self._store_bytes(sizes.words))
        run = 4 * sizes.state + sizes.weights * (3 * (learner + 4) + 4)
        return round(run + self.loading.is_stored * (store + 2 * sizes.state))

    def require_memory(self, sizes: Sizes | None = None, features: float = 0) -> int:
        needed, allowed = self.memory(sizes, features), node_memory()
        if needed <= allowed:
            return needed
        if sizes is not None:
            purpose, remedy = f" for {sizes.weights:,.0f} weights", "Check --label, ask"
        else:
            purpose, remedy = " to load its data", "Ask"
        raise InputError(
            f"The job needs about {format_bytes(needed)} on a node{purpose}, but may use "
            f"{format_bytes(allowed)}. {remedy} for more memory, or use fewer features "
            "(--max-features) or fewer ranks a node."
        )

    def require_disk(self, words: float, folder: str, held: int) -> None:
        """For a store of so many words, of which `held` bytes are there already."""
        if (needed := self._store_bytes(words) - held) > (free := free_disk(folder)):
            raise HpcstructError(
                f"{folder}: the encoded corpus needs about {format_bytes(needed)} more, and "
                f"{format_bytes(free)} are free. Make room, or name another folder with --encoded."
            )

    def _store_bytes(self, words: float) -> float:
        features = _DISK_BYTES_AN_ENTRY * self.loading.entries_per_word
        return words * (_KEPT_BYTES + _FIXED_BYTES + features)

    def _per_weight(self) -> int:
        job = self.job
        return job.strategy_class.bytes_per_weight(self.team, job.learner_class, job.settings)

    def _fixed(self, sizes: Sizes) -> float:
        return sizes.state + sizes.other + sizes.examples * (not self.loading.is_stored)

    def _training(self, sizes: Sizes) -> float:
        """Beside the learner lie the latest and the best epoch's weights, or else a checkpoint."""
        ranks, learner = self.team.node_size, self.job.learner_class
        checkpoint = (learner.bytes_per_weight(self.job.settings) + 4) * sizes.weights + sizes.state
        beside = max(8 * sizes.weights, checkpoint if self.team.node == 0 else 0)
        orders = sizes.sentences * (_SENTENCE_BYTES + ranks * _SENTENCE_BYTES_A_RANK)
        weights = sizes.weights * self._per_weight() + beside
        return self._fixed(sizes) + weights + orders + ranks * sizes.scratch
