"""A team of several MPI ranks."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.types import Array, Tree
from hpcstruct.jit import CACHE_LINE
from hpcstruct.mpi.node_memory import NodeMemory, unlink_start_up_file
from hpcstruct.mpi.team import Team

T = TypeVar("T")

PIECE_BYTES = 1 << 26
"""Arrays travel in pieces: MPI counts overflow at 2 GB, and reductions copy their input."""

_SPIN_SECONDS = 0.002
_SLEEP_SECONDS = 0.0005


@dataclass(frozen=True)
class _ArrayShape:
    shape: tuple[int, ...]
    dtype: str


class MpiTeam(Team):
    """`world` connects all ranks, `node_comm` those of one node, and `leaders` the nodes.

    A node's leader is its first rank. On the other ranks `leaders` is the null communicator.
    """

    def __init__(self, world: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        self.world = world.Dup()
        self.rank, self.size = world.rank, world.size
        self.node_comm = MPI.Intracomm(world.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank))
        self.node_rank, self.node_size = self.node_comm.rank, self.node_comm.size
        self.leaders = world.Split(0 if self.is_node_leader else MPI.UNDEFINED, self.rank)
        self.node = self.node_comm.bcast(self.leaders.rank if self.is_node_leader else None)
        self.nodes: list[int] = world.allgather(self.node)
        """The node of every rank."""
        self.node_count = max(self.nodes) + 1
        hosts = world.allgather(socket.gethostname() if self.is_node_leader else None)
        self.nodes_on_host = max(1, hosts.count(socket.gethostname()))
        if self.is_node_leader:
            unlink_start_up_file()
        self._objects = pkl5.Intracomm(self.world)
        self._memory = NodeMemory(self.node_comm)

    @contextlib.contextmanager
    def group(self, ranks: Sequence[int]) -> Iterator[Team]:
        if len(ranks) in (1, self.size):
            yield Team() if len(ranks) == 1 else self
            return
        # Unlike `Split`, this does not involve the other ranks, which are busy with other runs.
        everyone = self.world.Get_group()
        members = everyone.Incl(list(ranks))
        comm = MPI.Intracomm(self.world.Create_group(members))
        team = MpiTeam(comm)
        yield team
        for each in (team.leaders, team.node_comm, team.world, comm, members, everyone):
            each.free()

    def rest(self) -> None:
        self.sync_memory()
        request = self.world.Ibarrier()
        spin_until = time.perf_counter() + _SPIN_SECONDS
        while not request.Test():
            if time.perf_counter() > spin_until:
                time.sleep(_SLEEP_SECONDS)
        self.sync_memory()

    def broadcast(self, value: T) -> T:
        return self._objects.bcast(value)

    def scatter(self, values: list[T]) -> T:
        return self._objects.scatter(values if self.is_root else None)

    def gather(self, value: T) -> list[T]:
        return self._objects.gather(value) or []

    def gather_to_all(self, value: T) -> list[T]:
        return self.world.allgather(value)

    def start_vote(self, yes: bool) -> Callable[[], bool]:
        votes = np.array([yes], np.int32)
        request = self.world.Iallreduce(MPI.IN_PLACE, votes, MPI.MAX)

        def outcome() -> bool:
            request.Wait()
            return bool(votes[0])

        return outcome

    def broadcast_array(self, array: Array) -> None:
        for piece in _pieces(array):
            self.world.Bcast(piece)

    def sum_to_all(self, array: Array) -> None:
        for piece in _pieces(array):
            self.world.Allreduce(MPI.IN_PLACE, piece)

    def node_array(self, length: int, dtype: Any) -> Array:
        return self.together(lambda: self.local_array(length, dtype))

    def root_node_array(self, length: int, dtype: Any) -> Array:
        allocate = np.zeros if self.node else self.local_array
        return self.together(lambda: allocate(length, dtype))

    def local_array(self, length: int, dtype: Any) -> Array:
        return self._memory.allocate(length, dtype)

    def free_array(self, array: Array) -> None:
        self._memory.free(array)

    @contextlib.contextmanager
    def totalling_room(self) -> Iterator[None]:
        memory = self._memory
        memory.deferred = 0
        try:
            yield
            failure = memory.lack_of_room(0)
            if memory.deferred and failure is None:
                failure = HpcstructError("Another job briefly filled /dev/shm. Start again.")
        finally:
            memory.deferred = None
        self.raise_together(failure)

    def sync_memory(self) -> None:
        self._memory.sync()

    def node_barrier(self) -> None:
        self._memory.barrier()

    @contextlib.contextmanager
    def memory_scope(self) -> Iterator[None]:
        kept = self._memory.allocations
        try:
            yield
        except HpcstructError as error:
            # Freeing is collective, so it must not follow a failure of one rank alone.
            if error.is_shared:
                self._memory.free_since(kept)
            raise
        self._memory.free_since(kept)

    def broadcast_to_nodes(self, array: Array) -> None:
        if self.node_count > 1:
            self.node_barrier()
            if self.is_node_leader:
                self.broadcast_to_leaders(array)
        self.node_barrier()

    def broadcast_to_leaders(self, array: Array) -> None:
        """Overwrite each node leader's array with rank 0's. Only the leaders call it."""
        for piece in _pieces(array):
            self.leaders.Bcast(piece)

    def share(self, tree: Tree | None) -> Tree:
        arrays: list[Array] = []
        outline = self.broadcast(_outline(tree, arrays))
        shapes = self.broadcast([_ArrayShape(array.shape, array.dtype.str) for array in arrays])
        sizes = [int(np.prod(each.shape)) * np.dtype(each.dtype).itemsize for each in shapes]
        starts = np.cumsum([0, *(size + -size % CACHE_LINE for size in sizes)])
        memory = self.node_array(int(starts[-1]), np.uint8)
        views = [
            memory[start : start + size].view(each.dtype).reshape(each.shape)
            for each, start, size in zip(shapes, starts, sizes, strict=False)
        ]
        for view, array in zip(views, arrays, strict=False):
            view[...] = array
        self.broadcast_to_nodes(memory)
        if self._memory.deferred:  # It did not fit, so each rank has a private copy.
            for piece in _pieces(memory):
                self.node_comm.Bcast(piece)
        return _fill_in(outline, iter(views))

    def abort(self, status: int) -> None:
        time.sleep(0.5)  # A launcher may drop output that it has not yet passed on.
        MPI.COMM_WORLD.Abort(status)


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    length = PIECE_BYTES // flat.itemsize
    return (flat[start : start + length] for start in range(0, len(flat), length))


def _outline(value: Any, arrays: list[Array]) -> Any:
    """Return the tree with `...` in place of each array, and append those to `arrays`."""
    if isinstance(value, dict):
        return {key: _outline(child, arrays) for key, child in value.items()}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return ...
    return value


def _fill_in(outline: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(outline, dict):
        return {key: _fill_in(child, arrays) for key, child in outline.items()}
    return next(arrays) if outline is ... else outline
