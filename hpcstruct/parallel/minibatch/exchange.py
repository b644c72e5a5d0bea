"""The messages of one synchronous step. All are flat buffers; nothing is pickled."""

from typing import cast

import numpy as np
from mpi4py import MPI

from hpcstruct.core.errors import HpcstructError
from hpcstruct.core.records import FIRST, USED, Records, starts_in_example_order, with_room
from hpcstruct.core.types import Array
from hpcstruct.learners.base import OnlineLearner
from hpcstruct.mpi.mpi_team import MpiTeam
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.minibatch.root_node import RootNode, warm_up_root_node
from hpcstruct.parallel.phases import COMMUNICATING, UPDATING, WAITING, PhaseClock

_STOP = -1  # sent in place of a shard's size, to end the other ranks' loops
_ALL_CHANGED = -1  # sent in place of the number of changed weights
_GO_ON, _PAUSE = 0, 1  # MPI tags of the message that holds a rank's records


class Exchange:
    """In each step, rank 0 calls `scatter` and the others `next_shard`; all decode and `learn`."""

    def __init__(
        self, team: Team, learner: OnlineLearner, shards: Array, records: Records, clock: PhaseClock
    ) -> None:
        self._team = team = cast(MpiTeam, team)
        self._world = team.world
        self._learner = learner
        self._shards = shards
        self._shard = np.zeros(shards.shape[1], np.int32)
        self._records = records
        self._lap = clock.lap
        self._root_node = RootNode(team, learner, clock) if team.node == 0 else None
        self._status = MPI.Status()
        self._change_count = np.zeros(1, np.int64)

    def warm_up(self) -> None:
        warm_up_root_node()

    def scatter(self) -> Array:
        self._lap(UPDATING)
        self._world.Scatter(self._shards, self._shard)
        self._lap(COMMUNICATING)
        return self._shard[1 : 1 + self._shard[0]]

    def next_shard(self) -> Array | None:
        """This rank's example numbers for the next step, or None once rank 0 calls `stop`."""
        self._world.Scatter(None, self._shard)
        self._lap(WAITING)
        size = self._shard[0]
        return None if size == _STOP else self._shard[1 : 1 + size]

    def stop(self) -> None:
        self._shards[:, 0] = _STOP
        self.scatter()

    def learn(self, example_count: int, pause: bool) -> tuple[bool, HpcstructError | None]:
        """Gather, update and broadcast. On rank 0, return whether to pause and any failure."""
        team, root_node, failure = self._team, self._root_node, None
        if root_node is None:
            self._send_records(pause)
            self._learner.clock += 1
            self._receive_changes()
            return False, None
        serves_nodes = team.is_root and team.node_count > 1
        pause = root_node.gather(self._records, (serves_nodes and self._receive_records()) or pause)
        try:
            root_node.update(example_count)
        except HpcstructError as error:
            failure = error
        root_node.finish()
        if serves_nodes:
            pool = root_node.pool
            self._send_changes(self._learner.changed(pool, starts_in_example_order(pool)))
        return pause, failure

    def _send_records(self, pause: bool) -> None:
        buffer = self._records.buffer
        self._world.Send(buffer[FIRST : buffer[USED]], 0, _PAUSE if pause else _GO_ON)
        self._lap(WAITING)

    def _receive_records(self) -> bool:
        """Append the other nodes' records as they arrive. True if a rank asks to pause."""
        pause = False
        buffer, status = self._records.buffer, self._status
        for _ in range(self._team.size - self._team.node_size):
            message = self._world.Mprobe(status=status)
            self._lap(WAITING)
            words, used = status.Get_count(MPI.INT32_T), int(buffer[USED])
            pause |= status.tag == _PAUSE
            if used + words > len(buffer):
                self._records.buffer = buffer = with_room(buffer, words)
            message.Recv(buffer[used : used + words])
            buffer[USED] = used + words
            self._lap(COMMUNICATING)
        return pause

    def _send_changes(self, changed: Array | None) -> None:
        """Bring the other nodes' copies of the published arrays up to date."""
        if changed is not None and 2 * len(changed) > len(self._learner.weights):
            changed = None
        leaders = self._team.leaders
        self._change_count[0] = _ALL_CHANGED if changed is None else len(changed)
        leaders.Bcast(self._change_count)
        if changed is None:
            self._copy_whole()
        elif len(changed):
            leaders.Bcast(changed)
            for array in self._learner.published.values():
                leaders.Bcast(array[changed])
        self._lap(COMMUNICATING)

    def _receive_changes(self) -> None:
        team = self._team
        if team.is_node_leader:
            team.leaders.Bcast(self._change_count)
            self._lap(WAITING)
            count = int(self._change_count[0])
            if count == _ALL_CHANGED:
                self._copy_whole()
            elif count:
                changed = np.empty(count, np.int32)
                team.leaders.Bcast(changed)
                for array in self._learner.published.values():
                    values = np.empty(count, array.dtype)
                    team.leaders.Bcast(values)
                    array[changed] = values
            self._lap(COMMUNICATING)
        team.node_comm.Barrier()

    def _copy_whole(self) -> None:
        for array in self._learner.published.values():
            self._team.broadcast_to_leaders(array)
