"""Dense vectors cut into one consecutive part for each rank of the job."""

from typing import TYPE_CHECKING, cast

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.mpi.team import Team

if TYPE_CHECKING:
    from hpcstruct.mpi.mpi_team import MpiTeam


class Partition:
    """The partition of a lone process, which has the whole of every vector.

    All ranks must call a method together. `shared` is always a whole vector from `node_array`.
    """

    def __init__(self, length: int) -> None:
        self.own = slice(0, length)

    def sum_numbers(self, *numbers: float) -> list[float]:
        """Each number's sum over the ranks, with the same bits on all of them."""
        return list(numbers)

    def sum_vectors(self, shared: Array, term: Array) -> None:
        """Leave the sum of all ranks' terms in each rank's own part of `shared`.

        A node leader's `term` must be `shared` itself.
        """

    def publish(self, shared: Array) -> None:
        """Copy each rank's part of `shared` to the other nodes."""

    def gather(self, tree: Tree) -> Tree:
        """Join the ranks' trees on rank 0. Each array holds the parts of one or more vectors."""
        return tree

    def scatter(self, tree: Tree) -> Tree:
        """The reverse of `gather`. Only rank 0's tree is read."""
        return tree


class _TeamPartition(Partition):
    """The parts of a node's ranks are neighbours, so a node sends and receives them as one."""

    def __init__(self, length: int, team: "MpiTeam") -> None:
        self._team, self._length = team, length
        # Rounding up keeps rank 0's part from being empty, even with more ranks than weights.
        bounds = -(-length * np.arange(team.size + 1) // team.size)
        places = np.argsort(np.argsort(team.nodes, kind="stable"))
        self._of_ranks = np.diff(bounds)[places].tolist(), bounds[places].tolist()
        self.own = slice(*bounds[places[team.rank] :][:2].tolist())
        node_bounds = bounds[np.cumsum([0, *np.bincount(team.nodes)])]
        self._of_nodes = np.diff(node_bounds).tolist(), node_bounds[:-1].tolist()
        self._own_node = slice(*node_bounds[team.node :][:2].tolist())

    def sum_numbers(self, *numbers: float) -> list[float]:
        # An Allreduce may round differently on each rank, and their searches would then part.
        gathered = np.empty((self._team.size, len(numbers)))
        self._team.world.Allgather(np.array(numbers, np.float64), gathered)
        with np.errstate(over="ignore", invalid="ignore"):
            return gathered.cumsum(axis=0)[-1].tolist()

    def sum_vectors(self, shared: Array, term: Array) -> None:
        team = self._team
        # In each round, every rank but the leader adds another piece of its term.
        adders = team.node_size - 1
        for turn in range(adders):
            team.node_barrier()
            if not team.is_node_leader:
                number = (team.node_rank + turn) % adders
                piece = slice(*(self._length * (number + end) // adders for end in (0, 1)))
                with np.errstate(over="ignore", invalid="ignore"):
                    shared[piece] += term[piece]
        if team.node_count > 1:
            team.node_barrier()
            if team.is_node_leader:
                summed = np.empty_like(shared[self._own_node])
                team.leaders.Reduce_scatter(shared, summed, self._of_nodes[0])
                shared[self._own_node] = summed
        team.node_barrier()

    def publish(self, shared: Array) -> None:
        from mpi4py import MPI

        team = self._team
        if team.node_count > 1:
            team.node_barrier()
            if team.is_node_leader:
                team.leaders.Allgatherv(MPI.IN_PLACE, [shared, self._of_nodes])
        team.node_barrier()

    def gather(self, tree: Tree) -> Tree:
        team, whole = self._team, dict(tree)
        for name, (rows, dtype) in self._shapes(tree, self._of_ranks[0][0]).items():
            joined = np.empty((rows, self._length * team.is_root), dtype)
            for part, vector in zip(tree[name].reshape(rows, -1), joined, strict=True):
                team.world.Gatherv(part, [vector, self._of_ranks] if team.is_root else None)
            whole[name] = joined.reshape(-1)
        return whole

    def scatter(self, tree: Tree) -> Tree:
        team, shapes = self._team, self._shapes(tree, self._length)
        own = team.broadcast({name: tree[name] for name in tree if name not in shapes})
        for name, (rows, dtype) in shapes.items():
            parts = np.empty((rows, self.own.stop - self.own.start), dtype)
            for row, part in enumerate(parts):
                given = (
                    [tree[name].reshape(rows, -1)[row], self._of_ranks] if team.is_root else None
                )
                team.world.Scatterv(given, part)
            own[name] = parts.reshape(-1)
        return own

    def _shapes(self, tree: Tree, width: int) -> dict[str, tuple[int, str]]:
        """The dtype of each of rank 0's arrays, and how many rows of `width` it has."""
        arrays = {name: each for name, each in tree.items() if isinstance(each, np.ndarray)}
        shapes = {name: (len(each) // width, each.dtype.str) for name, each in arrays.items()}
        return self._team.broadcast(shapes)


def partition_of(length: int, team: Team) -> Partition:
    return Partition(length) if team.size == 1 else _TeamPartition(length, cast("MpiTeam", team))
