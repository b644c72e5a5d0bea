"""The messages of one synchronous step. All are flat buffers; nothing is pickled."""

from typing import cast

import numpy as np
from mpi4py import MPI

from hpcstruct.core.records import FIRST, USED, Records, with_room
from hpcstruct.core.types import Array
from hpcstruct.learners.base import Learner
from hpcstruct.parallel.mpi_team import MpiTeam
from hpcstruct.parallel.phases import COMMUNICATING, WAITING, PhaseClock
from hpcstruct.parallel.team import Team

_DISMISSED = -1  # in place of a shard's size
_ALL_CHANGED = -1  # in place of a count of changes
_GO_ON, _PAUSE = 0, 1  # tags of a rank's records


class Exchange:
    """Rank 0 calls scatter, gather, send_changes and dismiss; the others call the rest."""

    def __init__(self, team: Team, shards: Array, records: Records, phases: PhaseClock) -> None:
        self.team = cast(MpiTeam, team)
        self.world = self.team.world
        self.shards = shards
        self.shard = np.zeros(shards.shape[1], np.int32)
        self.records = records
        self.lap = phases.lap
        self.status = MPI.Status()
        self.change_count = np.zeros(1, np.int64)

    def scatter(self) -> Array:
        self.world.Scatter(self.shards, self.shard)
        self.lap(COMMUNICATING)
        return self.shard[1 : 1 + self.shard[0]]

    def next_shard(self) -> Array | None:
        """None when rank 0 has dismissed the ranks."""
        self.world.Scatter(None, self.shard)
        self.lap(WAITING)
        size = self.shard[0]
        return None if size == _DISMISSED else self.shard[1 : 1 + size]

    def dismiss(self, after_failure: bool) -> None:
        if after_failure and self.team.node_count > 1:
            # The other nodes still wait for the changes of the step that failed.
            self.change_count[0] = 0
            self.team.leaders.Bcast(self.change_count)
        self.shards[:, 0] = _DISMISSED
        self.world.Scatter(self.shards, self.shard)

    def send_records(self, pause: bool) -> None:
        buffer = self.records.buffer
        self.world.Send(buffer[FIRST : buffer[USED]], 0, _PAUSE if pause else _GO_ON)
        self.lap(WAITING)

    def gather(self) -> bool:
        """Append the others' records as they arrive. True if any of them asks to pause."""
        pause = False
        buffer, status = self.records.buffer, self.status
        for _ in range(self.team.size - 1):
            message = self.world.Mprobe(status=status)
            self.lap(WAITING)
            words, used = status.Get_count(MPI.INT32_T), int(buffer[USED])
            pause |= status.tag == _PAUSE
            if used + words > len(buffer):
                self.records.buffer = buffer = with_room(buffer, words)
            message.Recv(buffer[used : used + words])
            buffer[USED] = used + words
            self.lap(COMMUNICATING)
        return pause

    def send_changes(self, learner: Learner, changed: Array | None) -> None:
        """Bring the other nodes' copies of the published arrays up to date."""
        if changed is not None and 2 * len(changed) > len(learner.weights):
            changed = None
        leaders = self.team.leaders
        self.change_count[0] = _ALL_CHANGED if changed is None else len(changed)
        leaders.Bcast(self.change_count)
        if changed is None:
            self._copy_whole(learner)
        elif len(changed):
            leaders.Bcast(changed)
            for array in learner.published.values():
                leaders.Bcast(array[changed])
        self.lap(COMMUNICATING)

    def receive_changes(self, learner: Learner) -> None:
        team = self.team
        if team.node == 0:
            return  # rank 0 wrote into the very arrays that these ranks read
        if team.is_node_leader:
            team.leaders.Bcast(self.change_count)
            self.lap(WAITING)
            count = int(self.change_count[0])
            if count == _ALL_CHANGED:
                self._copy_whole(learner)
            elif count:
                changed = np.empty(count, np.int32)
                team.leaders.Bcast(changed)
                for array in learner.published.values():
                    values = np.empty(count, array.dtype)
                    team.leaders.Bcast(values)
                    array[changed] = values
            self.lap(COMMUNICATING)
        team.node_comm.Barrier()

    def _copy_whole(self, learner: Learner) -> None:
        for array in learner.published.values():
            self.team.broadcast_to_leaders(array)
