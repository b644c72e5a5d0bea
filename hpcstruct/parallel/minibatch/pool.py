"""The shared memory in which the ranks of a node leave what their tasks make."""

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.minibatch import schedule
from hpcstruct.parallel.packets import copy_words

FIRST_WORDS_PER_EXAMPLE = 4096
_MOST_FIRST_WORDS = 1 << 18
_LINE_WORDS = 16
COEFFICIENTS, SUMS = 0, 1


class Pool:
    """A slot of int32 words for each step in flight, and a table of what lies where in it.

    A step's items are its coefficients, each stripe's sums, the records from each node, and those
    of each local shard. One rank posts an item, and others read it once that task is finished.
    """

    def __init__(self, team: Team, layout: schedule.Layout, counters: Array, batch: int) -> None:
        self._team, self._counters, self._slots = team, counters, layout.slots
        self.first_node = SUMS + layout.stripes
        self.first_shard = self.first_node + 1 + layout.messages
        items = self.first_shard + layout.shards
        table = team.local_array(layout.slots * items * 2, np.int64)
        self._spans = list(table.reshape(layout.slots, items, 2))
        self._record_spans = [spans[self.first_node :] for spans in self._spans]
        words = _whole_lines(min(batch * FIRST_WORDS_PER_EXAMPLE, _MOST_FIRST_WORDS))
        self._memory = team.local_array(layout.slots * words, np.int32)
        self._words = list(self._memory.reshape(layout.slots, -1))
        self.failure: HpcstructError | None = None
        """Why the pool could not grow. Items posted since then may be missing."""

    def clear(self, step: int) -> None:
        self._spans[step % self._slots].fill(0)

    def post(self, step: int, item: int, words: Array) -> None:
        slot = step % self._slots
        while not _post(self._counters, step, self._words[slot], self._spans[slot], item, words):
            schedule.write(self._counters, schedule.WANTS_GROWTH, 1)
            if not self.grow():
                return

    def item(self, step: int, item: int) -> Array:
        first, end = self._spans[step % self._slots][item].tolist()
        return self._words[step % self._slots][first:end]

    def records(self, step: int) -> tuple[Array, Array]:
        """The words and the spans of all the step's packets."""
        return self._words[step % self._slots], self._record_spans[step % self._slots]

    def summed(self, step: int, stripes: int) -> Array:
        """The int64 total of the stripes' sums."""
        return _summed(self._words[step % self._slots], self._spans[step % self._slots], stripes)

    def message(self, step: int, head: Array, without_node: int) -> Array:
        """`head`, followed by the step's packets other than those that a node sent."""
        return _joined(head, *self.records(step), without_node)

    def grow(self) -> bool:
        """Make room for all that has been asked for. The node's ranks call this together."""
        team, old = self._team, self._memory
        team.node_barrier()
        asked = max(schedule.reserve(self._counters, slot, 0) for slot in range(self._slots))
        team.node_barrier()
        try:
            if asked >= 2**30:
                raise HpcstructError("A minibatch's updates exceed 4 GB. Lower --batch-size.")
            self._memory = team.local_array(self._slots * _whole_lines(asked * 3 // 2), np.int32)
        except HpcstructError as error:
            self.failure = error
            schedule.write(self._counters, schedule.HAS_FAILED, 1)
        else:
            self._words = list(self._memory.reshape(self._slots, -1))
            if team.is_node_leader:
                for words, kept in zip(self._words, old.reshape(self._slots, -1), strict=True):
                    words[: len(kept)] = kept
            team.node_barrier()
            team.free_array(old)
        schedule.write(self._counters, schedule.WANTS_GROWTH, 0)
        team.node_barrier()
        return self._memory is not old


def _whole_lines(words: int) -> int:
    return words + -words % _LINE_WORDS


@kernel(_nrt=False)
def _post(counters: Array, step: int, slot: Array, spans: Array, item: int, words: Array) -> bool:
    first = schedule.reserve(counters, step, len(words) + -len(words) % _LINE_WORDS)
    if first + len(words) > len(slot):
        return False
    copy_words(words, slot[first:])
    spans[item, 0], spans[item, 1] = first, first + len(words)
    return True


@kernel
def _summed(slot: Array, spans: Array, stripes: int) -> Array:
    total = np.zeros((spans[SUMS, 1] - spans[SUMS, 0]) // 2, np.int64)
    for span in spans[SUMS : SUMS + stripes]:
        sums = slot[span[0] : span[1]].view(np.int64)
        for place in range(len(total)):
            total[place] += sums[place]
    return total


@kernel
def _joined(head: Array, slot: Array, spans: Array, without: int) -> Array:
    used = size = len(head)
    for item, span in enumerate(spans):
        size += (span[1] - span[0]) * (item != without)
    message = np.empty(size, np.int32)
    copy_words(head, message)
    for item, span in enumerate(spans):
        if item != without:
            copy_words(slot[span[0] : span[1]], message[used:])
            used += span[1] - span[0]
    return message
