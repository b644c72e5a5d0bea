"""Which ranks take which run of a graph, and when.

This is list scheduling (Graham 1969): whenever ranks are free, they start the ready run that heads
the longest chain of remaining work. Each kind of run has a fixed number of ranks, its width, which
is chosen beforehand by simulating the schedule.
"""

import bisect
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_LINK_SHARE = 0.25
"""This share of a run's work is added to its serial part when its ranks lie on several nodes."""
_WORTHWHILE = 0.995
"""A wider run must cut the estimated time to this share, since it also costs messages."""


@dataclass(frozen=True)
class Cost:
    """An estimate for one run. It steers the schedule, and never a result."""

    setup: float
    """Seconds that more ranks do not shorten."""
    work: float
    """Seconds on one rank that several can share, but for the `serial` share."""
    serial: float = 0.0
    most_ranks: int = 1
    memory: float = 0.0
    """Bytes on each node that the run uses."""
    weights: float = 0.0

    def seconds(self, ranks: int = 1, nodes: int = 1) -> float:
        """By Amdahl's law."""
        serial = min(self.serial + _LINK_SHARE * (nodes > 1), 1.0)
        return self.setup + self.work * (serial + (1 - serial) / ranks)


class Vertex(NamedTuple):
    """A run as the schedule sees it. The runs that it `needs` come earlier in the graph."""

    name: str
    kind: str
    needs: tuple[str, ...]
    cost: Cost
    title: str = ""
    """What the screen calls it."""


class Cluster(NamedTuple):
    nodes: Mapping[int, int]
    """The node of each rank that takes part."""
    room: float
    """Bytes that the runs on one node may use together."""


class Schedule:
    """Its decisions follow from the order of the calls alone, so each rank can keep a copy."""

    def __init__(self, graph: Sequence[Vertex], widths: Mapping[str, int], cluster: Cluster):
        self._graph, self._widths, self._cluster = {v.name: v for v in graph}, widths, cluster
        self._free: dict[int, list[int]] = {}
        for rank, node in sorted(cluster.nodes.items()):
            self._free.setdefault(node, []).append(rank)
        self._largest_node = max(map(len, self._free.values()))
        self._used = dict.fromkeys(self._free, 0.0)
        self._followers: dict[str, list[str]] = {name: [] for name in self._graph}
        self._unmet = dict.fromkeys(self._graph, 0)
        self._priority: dict[str, tuple[float, int]] = {}
        for place, vertex in reversed(list(enumerate(graph))):
            after = min((self._priority[n][0] for n in self._followers[vertex.name]), default=0.0)
            self._priority[vertex.name] = after - vertex.cost.seconds(), place
            for need in self._graph.keys() & vertex.needs:
                self._followers[need].append(vertex.name)
                self._unmet[vertex.name] += 1
        ready = [name for name, count in self._unmet.items() if not count]
        self._ready = sorted(ready, key=self._priority.__getitem__)
        self.running: dict[str, list[int]] = {}
        """The ranks of each run under way."""
        self.peak_memory = 0.0

    def start(self) -> list[str]:
        """Start all that can start now. A narrow run may pass one that waits for more ranks."""
        started = []
        for name in self._ready:
            if not any(self._free.values()):
                break
            if ranks := self._place(self._graph[name]):
                self.running[name] = ranks
                for rank in ranks:
                    self._free[self._cluster.nodes[rank]].remove(rank)
                self._charge(name, 1)
                started.append(name)
        for name in started:
            self._ready.remove(name)
        return started

    def finish(self, name: str) -> None:
        self._charge(name, -1)
        for rank in self.running.pop(name):
            bisect.insort(self._free[self._cluster.nodes[rank]], rank)
        for follower in self._followers[name]:
            self._unmet[follower] -= 1
            if not self._unmet[follower]:
                bisect.insort(self._ready, follower, key=self._priority.__getitem__)

    def nodes_of(self, name: str) -> set[int]:
        return {self._cluster.nodes[rank] for rank in self.running[name]}

    def _charge(self, name: str, sign: int) -> None:
        for node in self.nodes_of(name):
            self._used[node] += sign * round(self._graph[name].cost.memory)
        self.peak_memory = max(self.peak_memory, *self._used.values())

    def _place(self, vertex: Vertex) -> list[int]:
        """The fullest node that has enough ranks free, or several if the run is wider than any."""
        width, limit = min(self._widths[vertex.kind], vertex.cost.most_ranks), self._cluster.room
        offers = [
            ranks
            for node, ranks in self._free.items()
            if not self._used[node] or self._used[node] + vertex.cost.memory <= limit
        ]
        if width <= self._largest_node:
            fitting = [ranks for ranks in offers if len(ranks) >= width]
            return min(fitting, key=len)[:width] if fitting else []
        ranks = [rank for each in sorted(offers, key=len, reverse=True) for rank in each]
        return sorted(ranks[:width]) if len(ranks) >= width else []


class Forecast(NamedTuple):
    widths: dict[str, int]
    seconds: float
    peak_memory: float
    """The most bytes that runs use together on one node."""
    mean_end: float


def forecast(graph: Sequence[Vertex], cluster: Cluster) -> Forecast:
    """The widths that end the graph soonest, found by changing one kind's width at a time."""
    ranks, most = len(cluster.nodes), dict.fromkeys((vertex.kind for vertex in graph), 1)
    for vertex in graph:
        most[vertex.kind] = max(most[vertex.kind], min(vertex.cost.most_ranks, ranks))
    best, before = _simulate(graph, dict.fromkeys(most, 1), cluster), None
    while best is not before:
        before = best
        for kind in reversed(most):
            shares = {min(max(ranks // runs, 1), most[kind]) for runs in range(1, ranks + 1)}
            for width in sorted(shares - {best.widths[kind]}):
                tried = _simulate(graph, best.widths | {kind: width}, cluster)
                if _merit(tried) < _WORTHWHILE * _merit(best):
                    best = tried
    return best


def _merit(found: Forecast) -> float:
    """The mean end rewards shortening one of two chains that are equally long."""
    return found.seconds + 0.1 * found.mean_end


def _simulate(graph: Sequence[Vertex], widths: dict[str, int], cluster: Cluster) -> Forecast:
    schedule, costs = Schedule(graph, widths, cluster), {v.name: v.cost for v in graph}
    ends: list[tuple[float, str]] = []
    now = total = 0.0
    for _ in graph:
        for name in schedule.start():
            seconds = costs[name].seconds(len(schedule.running[name]), len(schedule.nodes_of(name)))
            heapq.heappush(ends, (now + seconds, name))
        now, name = heapq.heappop(ends)
        schedule.finish(name)
        total += now
    return Forecast(widths, now, schedule.peak_memory, total / max(len(graph), 1))
