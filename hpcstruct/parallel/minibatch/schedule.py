"""The tasks of a node, and the shared counters from which its ranks claim them.

Version v of the weights is what v updates of the epoch leave. With delay d, step t decodes version
t - d, or version 0 if that is negative. A step's tasks are

    DECODE    one for each shard, once its version exists
    MEASURE   one for each stripe, once version t and all of the step's records exist
    SOLVE     one, which finds the coefficients and opens step t + d + 1
    APPLY     one for each stripe, which together make version t + 1

The versions take turns in the node's copies of the weights, so APPLY also waits until no rank
still decodes the version that it overwrites. A free rank takes an update's task before a shard.
Which rank does a task, and when, never changes a result.
"""

from dataclasses import astuple, dataclass

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import atomic_add
from hpcstruct.jit.ordering import compare_and_swap, load_acquire, store_release
from hpcstruct.learners.base import Allocate

MEASURE, SOLVE, APPLY, DECODE, RECEIVE, GROW, WAIT, FINISHED = range(8)

# Each group of counters starts a cache line. The first holds a `Layout`.
_STEPS, _DELAY, _COPIES, _SHARDS, _STRIPES, _MEASURES, _MESSAGES = range(7)
_FIRST, END, WANTS_GROWTH, WANTS_PAUSE, HAS_FAILED = range(8, 13)
_UPDATE_TASKS_DONE, _SHARDS_CLAIMED, BUSY_NANOSECONDS = range(16, 19)
_SLOTS, _LINE = 24, 8  # Each slot has a line, and the stripes' claims follow.
_UNDECODED, _UNRECEIVED, _WORDS = range(3)


@dataclass(frozen=True)
class Layout:
    """How one node divides an epoch into tasks."""

    steps: int
    delay: int
    copies: int
    shards: int
    stripes: int
    measures: int
    """MEASURE tasks in a step: one for each stripe, or none."""
    messages: int
    """How many other nodes send their records to this one."""

    @property
    def slots(self) -> int:
        """The most steps whose records are needed at once. Step t uses slot t % slots."""
        return self.delay + self.copies + 1


def new_counters(layout: Layout, allocate: Allocate) -> Array:
    return allocate(_SLOTS + _LINE * layout.slots + layout.stripes, np.int64)


def restart(counters: Array, layout: Layout, version: int, position: int) -> None:
    """Begin with every copy at `version`, and with the steps before `position` decoded."""
    counters[:] = 0
    counters[: _MESSAGES + 1] = astuple(layout)
    counters[_FIRST], counters[END] = version, layout.steps
    counters[_SHARDS_CLAIMED] = position * layout.shards


@kernel(forceinline=True, _nrt=False)
def _slot(counters: Array, step: int) -> int:
    return _SLOTS + _LINE * (step % (counters[_DELAY] + counters[_COPIES] + 1))


@kernel(_nrt=False)
def open_step(counters: Array, step: int, shards: int, messages: int) -> None:
    """Empty the step's slot, which then waits for so many shards and messages."""
    slot = _slot(counters, step)
    counters[slot + _UNDECODED], counters[slot + _UNRECEIVED] = shards, messages
    counters[slot + _WORDS] = 0


@kernel(_nrt=False)
def reserve(counters: Array, step: int, words: int) -> int:
    """Where so many words of the step's slot begin that no other rank will write."""
    return atomic_add(counters, _slot(counters, step) + _WORDS, words)


@kernel(_nrt=False)
def is_decoded(counters: Array, step: int) -> bool:
    return load_acquire(counters, _slot(counters, step) + _UNDECODED) == 0


@kernel(_nrt=False)
def _is_gathered(counters: Array, step: int) -> bool:
    unreceived = load_acquire(counters, _slot(counters, step) + _UNRECEIVED)
    return unreceived == 0 and is_decoded(counters, step)


@kernel(_nrt=False)
def read(counters: Array, counter: int) -> int:
    return load_acquire(counters, counter)


@kernel(_nrt=False)
def write(counters: Array, counter: int, value: int) -> None:
    store_release(counters, counter, value)


@kernel(_nrt=False)
def finish(counters: Array, task: int, step: int, nanoseconds: int) -> None:
    """Count a task as done, which makes what it wrote visible to the tasks that wait for it."""
    atomic_add(counters, BUSY_NANOSECONDS, nanoseconds)
    if task == DECODE:
        atomic_add(counters, _slot(counters, step) + _UNDECODED, -1)
    elif task == RECEIVE:
        atomic_add(counters, _slot(counters, step) + _UNRECEIVED, -1)
    else:
        atomic_add(counters, _UPDATE_TASKS_DONE, 1)


@kernel(_nrt=False)
def claim(
    counters: Array, rank: int, may_solve: bool, may_decode: bool
) -> tuple[int, int, int, int, bool]:
    """Claim a task without waiting: (task, step, shard or stripe, newest version, has failed)."""
    measures, stripes, delay = counters[_MEASURES], counters[_STRIPES], counters[_DELAY]
    updates, done = divmod(load_acquire(counters, _UPDATE_TASKS_DONE), measures + 1 + stripes)
    version, end = counters[_FIRST] + updates, load_acquire(counters, END)
    has_failed = load_acquire(counters, HAS_FAILED) != 0
    if load_acquire(counters, WANTS_GROWTH):
        return GROW, version, 0, version, has_failed

    if version == (end if end == counters[_STEPS] else end - delay):
        is_finished = True
        for step in range(version, end):
            is_finished &= _is_gathered(counters, step)
        if is_finished:
            return FINISHED, end, 0, version, has_failed
    else:
        task = MEASURE if done < measures else SOLVE if done == measures else APPLY
        if task == APPLY:
            is_ready = True
            if version + 1 - counters[_COPIES] >= counters[_FIRST]:
                for step in range(version, min(version + 2 - counters[_COPIES] + delay, end)):
                    is_ready &= is_decoded(counters, step)
        else:
            is_ready = (may_solve or task == MEASURE) and _is_gathered(counters, version)
        # A stripe's counter holds the latest phase claimed. Each rank tries its own stripe first,
        # as that one's weights are in its cache.
        claims = len(counters) - stripes
        phase, choices = 3 * version + task + 1, 1 if task == SOLVE else stripes
        for choice in range(choices if is_ready else 0):
            stripe = (rank + choice) % choices
            latest = load_acquire(counters, claims + stripe)
            if latest < phase and compare_and_swap(counters, claims + stripe, latest, phase):
                return task, version, stripe, version, load_acquire(counters, HAS_FAILED) != 0

    while may_decode:
        claimed = load_acquire(counters, _SHARDS_CLAIMED)
        step, shard = divmod(claimed, counters[_SHARDS])
        if step >= min(end, version + delay + 1):
            break
        if compare_and_swap(counters, _SHARDS_CLAIMED, claimed, claimed + 1):
            return DECODE, step, shard, version, has_failed
    return WAIT, version, 0, version, has_failed
