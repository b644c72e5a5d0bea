"""Carrying out a graph of runs on groups of ranks.

No rank is set aside to schedule. Every rank feeds the same log of events to its own copy of the
schedule, so all agree on who starts what.
"""

import contextlib
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcstruct.core.errors import HpcstructError, Stopped
from hpcstruct.core.memory import node_memory, release_free_memory
from hpcstruct.core.notes import warn
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.sizing.estimate import idle_bytes
from hpcstruct.workflows.events import Event, EventLog
from hpcstruct.workflows.results import Results
from hpcstruct.workflows.schedule import Cluster, Schedule, Vertex, forecast

DONE, PAUSED, STOP, NEWS = "done", "paused", "stop", "news"
_LOGS = ".events-"
_SHORTEST_WAIT, _LONGEST_WAIT, _BUSY_POLL_SECONDS = 0.002, 0.03, 0.2
_NEWS_SECONDS, _STATUS_SECONDS, _MOST_SHOWN = 2.0, 5.0, 4


@dataclass(frozen=True)
class Step:
    """`carry_out` is collective over a group. It stores the result or raises `Stopped`.

    It returns a few words for the screen on the group's rank 0.
    """

    vertex: Vertex
    carry_out: Callable[[Team, StopRequest, Progress], str]


@dataclass(frozen=True)
class Workplace:
    """The ranks of a workflow, and where they meet."""

    team: Team
    stop: StopRequest
    progress: Progress
    results: Results
    cluster: Cluster

    def execute(self, steps: Sequence[Step], heading: str, on_done: Callable[[str], None]) -> None:
        """Collective. Raises `Stopped` if any step is left, or the error of one that failed.

        Rank 0 calls `on_done` with the name of each step that ends.
        """
        if not steps:
            return
        team, home = self.team, self.results.home
        folder = team.broadcast(team.on_root(lambda: _log_folder(home if team.size > 1 else None)))
        worker = _Worker(self, steps, EventLog(folder), heading, on_done)
        if team.rank in self.cluster.nodes:
            worker.work()
        try:
            team.raise_together(worker.failure)
        finally:
            if folder is not None and team.is_root:
                shutil.rmtree(folder, ignore_errors=True)
        if reason := team.broadcast(worker.reason if worker.left else None):
            raise Stopped(reason)


@contextlib.contextmanager
def workplace(
    team: Team, stop: StopRequest, progress: Progress, home: Path | None
) -> Iterator[Workplace]:
    """Collective. `home` is for the runs' files, and several ranks that lack one get a spare."""
    with contextlib.ExitStack() as cleanup:
        if home is None and team.size > 1:
            spare = tempfile.TemporaryDirectory
            home = team.broadcast(team.on_root(lambda: Path(cleanup.enter_context(spare()))))
        seen = team.gather_to_all(home is None or team.sees(home.parent))
        nodes = {
            rank: node for rank, node in enumerate(team.gather_to_all(team.node)) if seen[rank]
        }
        if len(nodes) < team.size and team.is_root:
            warn(
                f"only {len(nodes)} of the ranks can see {home}, so the others stay idle. Give "
                "--out a folder on a file system that the nodes share."
            )
        room = node_memory() / team.nodes_on_host - idle_bytes(team)
        cluster = Cluster(nodes, min(team.gather_to_all(room)))
        yield Workplace(team, stop, progress, Results(home), cluster)


def _log_folder(home: Path | None) -> Path | None:
    if home is None:
        return None
    home.mkdir(exist_ok=True)
    for stale in home.glob(f"{_LOGS}*"):
        shutil.rmtree(stale, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=_LOGS, dir=home)).absolute()


class _Worker:
    """One rank's part. `reason` is why the job stops, once that is in the log."""

    def __init__(
        self,
        place: Workplace,
        steps: Sequence[Step],
        log: EventLog,
        heading: str,
        on_done: Callable[[str], None],
    ) -> None:
        self._place, self._log, self._heading, self._on_done = place, log, heading, on_done
        self._steps = {step.vertex.name: step for step in steps}
        graph = [step.vertex for step in steps]
        self._schedule = Schedule(graph, forecast(graph, place.cluster).widths, place.cluster)
        self._own: deque[tuple[str, list[int]]] = deque()
        self._news: dict[str, str] = {}
        self._total = self.left = len(steps)
        self._has_asked = False
        self._next_poll, self._next_status = 0.0, time.monotonic() + _STATUS_SECONDS
        self.reason: str | None = None
        self.failure: HpcstructError | None = None

    def work(self) -> None:
        """The first runs start even after a request to stop, so that every command gets on."""
        self._start()
        wait = _SHORTEST_WAIT
        while self._schedule.running:
            if self._own:
                self._take_part(*self._own.popleft())
                wait = _SHORTEST_WAIT
            else:
                time.sleep(wait)
                wait = min(1.3 * wait, _LONGEST_WAIT)
            self._pass_on(self._place.stop.reason)
            self._catch_up()

    def stop_reason(self) -> str | None:
        """What a run on this rank polls at every step."""
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _BUSY_POLL_SECONDS
            self._pass_on(self._place.stop.reason)
            self._catch_up()
        return self._place.stop.reason or self.reason

    def _pass_on(self, reason: str | None) -> None:
        if reason and not self._has_asked and not self.reason:
            self._has_asked = True
            self._log.append(Event(STOP, "", reason))

    def _start(self) -> None:
        for name in self._schedule.start():
            if self._place.team.rank in (ranks := self._schedule.running[name]):
                self._own.append((name, ranks))

    def _take_part(self, name: str, ranks: list[int]) -> None:
        started, kind, text = time.monotonic(), PAUSED, ""
        with self._place.team.group(ranks) as group:
            screen = _Relay(self._log, name, group.is_root)
            try:
                text = self._steps[name].carry_out(group, _GroupStop(self.stop_reason), screen)
                kind = DONE
            except Stopped as stopped:
                self._pass_on(str(stopped))
            except HpcstructError as error:
                if group.size > 1 and not error.is_shared:
                    raise
                self.failure = self.failure or error
                self._pass_on("an error")
        release_free_memory()
        # The request must precede this run's end in the log, or else more runs would start.
        self._pass_on(self._place.stop.reason)
        if group.is_root:
            facts = [f"{time.monotonic() - started:.1f} s on {group.describe_ranks()}", text]
            self._log.append(Event(kind, name, ", ".join(filter(None, facts))))

    def _catch_up(self) -> None:
        while event := self._log.next():
            if event.kind == STOP:
                self.reason = self.reason or event.text
            elif event.kind == NEWS:
                self._news[event.run] = event.text
            else:
                self._end(event)
        if self._place.team.is_root and time.monotonic() >= self._next_status:
            self._next_status = time.monotonic() + _STATUS_SECONDS
            self._place.progress.status(self._status())

    def _end(self, event: Event) -> None:
        self._schedule.finish(event.run)
        if event.kind == DONE:
            self.left -= 1
            count, title = (
                f"{self._total - self.left}/{self._total}",
                self._steps[event.run].vertex.title,
            )
            self._place.progress.say(f"{self._heading} {count}: {title}: {event.text}")
            if self._place.team.is_root:
                self._on_done(event.run)
        if not self.reason:
            self._start()

    def _status(self) -> str:
        running = self._schedule.running
        shown = [f"{self._steps[n].vertex.title} ({self._news.get(n, 'loading')})" for n in running]
        if len(shown) > _MOST_SHOWN:
            shown[_MOST_SHOWN:] = [f"{len(shown) - _MOST_SHOWN} more"]
        return f"running: {', '.join(shown) or 'none'}; waiting: {max(self.left - len(running), 0)}"


class _GroupStop(StopRequest):
    """The whole job's request, as one run sees it. The job's own watch covers a silent rank."""

    def __init__(self, ask: Callable[[], str | None]) -> None:
        super().__init__()
        self._ask, self.is_watched = ask, True

    @property
    def reason(self) -> str | None:
        return self._ask()


class _Relay(Progress):
    """A run's screen. It passes on to rank 0 how far the run has come."""

    def __init__(self, log: EventLog, run: str, is_root: bool) -> None:
        self._log, self._run, self._next_news = log, run, 0.0
        super().__init__("none", is_root)

    def begin(self, label: str, total: int, unit: str) -> None:
        super().begin(label, total, unit)
        if label and self._is_root and time.monotonic() >= self._next_news:
            self._next_news = time.monotonic() + _NEWS_SECONDS * label.startswith("epoch")
            self._log.append(Event(NEWS, self._run, label))
