"""The ranks of a job and the operations that they share. `Team` itself is one lone process."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.types import Array, Tree

T = TypeVar("T")


class Team:
    """All ranks must call a method together, unless its docstring says otherwise.

    Methods that take Python objects pickle them, which is too slow for use in a training step.
    """

    rank = 0
    size = 1
    node = 0
    node_count = 1
    node_rank = 0
    node_size = 1
    nodes_on_host = 1
    """Above 1 if MPI takes one machine for several nodes, each with its own copy of the arrays."""

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def is_node_leader(self) -> bool:
        return self.node_rank == 0

    def describe(self) -> str:
        nodes = "1 node" if self.node_count == 1 else f"{self.node_count} nodes"
        return f"{self.describe_ranks()} on {nodes}"

    def describe_ranks(self) -> str:
        return "1 rank" if self.size == 1 else f"{self.size} ranks"

    @contextlib.contextmanager
    def group(self, ranks: Sequence[int]) -> Iterator["Team"]:
        """A team of these ranks, which alone call it. The first becomes its rank 0."""
        yield Team()

    def rest(self) -> None:
        """Wait for all ranks, and see their writes to shared arrays. A long wait sleeps."""

    def broadcast(self, value: T) -> T:
        return value

    def scatter(self, values: list[T]) -> T:
        return values[0]

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0; an empty list elsewhere."""
        return [value]

    def gather_to_all(self, value: T) -> list[T]:
        return [value]

    def start_vote(self, yes: bool) -> Callable[[], bool]:
        """Start a vote without blocking. The returned function waits; True if any voted yes."""
        return lambda: yes

    def broadcast_array(self, array: Array) -> None:
        """Overwrite every rank's contiguous array with rank 0's."""

    def sum_to_all(self, array: Array) -> None:
        """Replace every rank's contiguous array by the sum over ranks."""

    def node_array(self, length: int, dtype: Any) -> Array:
        """A zeroed flat array of which each node holds one copy."""
        return aligned_zeros(length, np.dtype(dtype))

    def root_node_array(self, length: int, dtype: Any) -> Array:
        """A `node_array` on rank 0's node; elsewhere zeros that take no memory until touched."""
        return self.node_array(length, dtype)

    def local_array(self, length: int, dtype: Any) -> Array:
        """Like `node_array`, but only the ranks of this node call it.

        A lack of room is raised on those ranks alone, which must pass it to `raise_together`.
        """
        return self.node_array(length, dtype)

    def free_array(self, array: Array) -> None:
        """Free one shared array. The ranks of this node call it, and then use no view of it."""

    @contextlib.contextmanager
    def totalling_room(self) -> Iterator[None]:
        """Report a lack of shared memory once, on exit, as the total that the node needs.

        Inside, an array that does not fit is private to each rank, so no rank may wait there for
        another's writes.
        """
        yield

    def sync_memory(self) -> None:
        """Order this rank's earlier accesses to shared arrays before its later ones.

        Not collective. A writer calls it before the message that announces its data, and a
        reader after that message, because a message alone need not order memory.
        """

    def node_barrier(self) -> None:
        """Wait for the ranks of this node, which then all see each other's earlier writes."""

    @contextlib.contextmanager
    def memory_scope(self) -> Iterator[None]:
        """On exit, free the arrays that `node_array` and `share` made inside. Keep no views."""
        yield

    def broadcast_to_nodes(self, array: Array) -> None:
        """Copy rank 0's `node_array` to the other nodes; return when all ranks may read it."""

    def share(self, tree: Tree | None) -> Tree:
        """Rank 0's tree on every rank, with one copy of its arrays per node."""
        assert tree is not None
        return tree

    def sees(self, folder: Path) -> bool:
        """Whether this rank sees rank 0's folder, and not merely one of the same name.

        Only rank 0 does if it cannot write there.
        """
        token = folder / self.broadcast(f".seen-{secrets.token_hex(8)}")
        if self.is_root:
            with contextlib.suppress(OSError):
                token.touch()
        self.rest()
        is_seen = self.is_root or os.path.exists(token)
        self.rest()
        if self.is_root:
            with contextlib.suppress(OSError):
                token.unlink()
        return is_seen

    def abort(self, status: int) -> None:
        """End all ranks from this one. Not collective."""

    def together(self, action: Callable[[], T]) -> T:
        """Run `action` on each rank. The lowest rank's `HpcstructError` is raised on all."""
        failure: HpcstructError | None = None
        try:
            outcome = action()
        except HpcstructError as error:
            failure = error
        self.raise_together(failure)
        return outcome

    def raise_together(self, failure: HpcstructError | None) -> None:
        """Raise the lowest rank's failure, if there is one, on all ranks."""
        self.rest()
        for found in self.gather_to_all(failure):
            if found is not None:
                found.is_shared = True
                raise found

    def on_root(self, action: Callable[[], T]) -> T | None:
        """Run `action` on rank 0, which alone gets its result. Its error is raised on all."""
        return self.together(action if self.is_root else lambda: None)

    def deal(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Give the tasks to the ranks in turn, and every rank all their results."""
        own = self.together(lambda: [task() for task in tasks[self.rank :: self.size]])
        hands = self.gather_to_all(own)
        return [hands[place % self.size][place // self.size] for place in range(len(tasks))]
