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
from hpcstruct.parallel.minibatch.root_node import Crew, warm_up_crew
from hpcstruct.parallel.phases import COMMUNICATING, UPDATING, WAITING, PhaseClock

_DISMISSED = -1  # in place of a shard's size
_ALL_CHANGED = -1  # in place of a count of changes
_GO_ON, _PAUSE = 0, 1  # tags of a rank's records


class Exchange:
    """A step is `scatter` on rank 0 or `next_shard` elsewhere, decoding, and `learn` on all."""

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
        self._crew = Crew(team, learner, clock) if team.node == 0 else None
        self._status = MPI.Status()
        self._change_count = np.zeros(1, np.int64)

    def warm_up(self) -> None:
        warm_up_crew()

    def scatter(self) -> Array:
        self._lap(UPDATING)
        self._world.Scatter(self._shards, self._shard)
        self._lap(COMMUNICATING)
        return self._shard[1 : 1 + self._shard[0]]

    def next_shard(self) -> Array | None:
        """None when rank 0 has dismissed the ranks."""
        self._world.Scatter(None, self._shard)
        self._lap(WAITING)
        size = self._shard[0]
        return None if size == _DISMISSED else self._shard[1 : 1 + size]

    def dismiss(self) -> None:
        self._shards[:, 0] = _DISMISSED
        self.scatter()

    def learn(self, example_count: int, pause: bool) -> tuple[bool, HpcstructError | None]:
        """Gather, update and broadcast. Rank 0 learns whether to pause, and of any failure."""
        team, crew, failure = self._team, self._crew, None
        if crew is None:
            self._send_records(pause)
            self._learner.clock += 1
            self._receive_changes()
            return False, None
        is_hub = team.is_root and team.node_count > 1
        pause = crew.gather(self._records, (is_hub and self._receive_records()) or pause)
        try:
            crew.update(example_count)
        except HpcstructError as error:
            failure = error
        crew.finish()
        if is_hub:
            self._send_changes(self._learner.changed(crew.pool, starts_in_example_order(crew.pool)))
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
