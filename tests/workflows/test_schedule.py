"""The schedule on made-up graphs, against its rules and against the best possible."""

import itertools
import random

import pytest

from hpcstruct.workflows.events import Event, EventLog
from hpcstruct.workflows.schedule import Cluster, Cost, Schedule, Vertex, forecast


def cluster(nodes, size, room=1e12):
    return Cluster({rank: rank // size for rank in range(nodes * size)}, room)


def independent(*seconds, **cost):
    return [Vertex(f"run {n}", "run", (), Cost(0, each, **cost)) for n, each in enumerate(seconds)]


@pytest.mark.parametrize("seed", range(40))
def test_runs_end_in_any_order_and_never_share_a_rank_or_outgrow_a_node(seed):
    rng, graph = random.Random(seed), []
    for number in range(rng.randint(1, 25)):
        needs = tuple(each.name for each in graph if rng.random() < 0.15)
        cost = Cost(rng.random(), 9 * rng.random(), 0.1, rng.randint(1, 9), rng.randint(1, 6))
        graph.append(Vertex(str(number), str(number % 3), needs, cost))
    size, by_name = rng.randint(1, 4), {vertex.name: vertex for vertex in graph}
    place = cluster(rng.randint(1, 3), size, room=8)
    schedule, done = Schedule(graph, forecast(graph, place).widths, place), []
    while schedule.start() or schedule.running:
        ranks = [rank for each in schedule.running.values() for rank in each]
        assert len(ranks) == len(set(ranks))
        for name, own in schedule.running.items():
            assert set(by_name[name].needs) <= set(done)
            assert len(own) <= by_name[name].cost.most_ranks
            assert len(schedule.nodes_of(name)) == 1 or len(own) > size
        for node in set(place.nodes.values()):
            here = [name for name in schedule.running if node in schedule.nodes_of(name)]
            assert sum(by_name[name].cost.memory for name in here) <= 8
        done.append(rng.choice(sorted(schedule.running)))
        schedule.finish(done[-1])
    assert sorted(done) == sorted(by_name)


def test_long_runs_start_first_and_come_close_to_the_best_division():
    seconds = 2, 9, 4, 7, 3, 8, 5, 1
    assert Schedule(independent(*seconds), {"run": 1}, cluster(1, 2)).start() == ["run 1", "run 5"]
    halves = (itertools.compress(seconds, picks) for picks in itertools.product((0, 1), repeat=8))
    best = min(max(one, sum(seconds) - one) for one in map(sum, halves))
    assert forecast(independent(*seconds), cluster(1, 2)).seconds == best


def test_ranks_gather_as_the_graph_narrows():
    folds = independent(*[10] * 4, serial=0.3, most_ranks=8)
    last = Vertex("last", "last", tuple(each.name for each in folds), Cost(0, 20, 0.1, 8))
    assert forecast([*folds, last], cluster(1, 4)).widths == {"run": 1, "last": 4}
    assert forecast([*folds, last], cluster(1, 8)).widths == {"run": 2, "last": 8}


def test_fewer_and_wider_runs_coincide_where_memory_is_short():
    graph = independent(*[10] * 4, serial=0.1, most_ranks=4, memory=5)
    roomy, tight = (forecast(graph, cluster(1, 4, room)) for room in (20, 10))
    assert (roomy.widths["run"], roomy.peak_memory) == (1, 20)
    assert (tight.widths["run"], tight.peak_memory) == (2, 10)


def test_all_readers_of_a_log_see_one_order_and_no_half_written_event(tmp_path):
    logs = [EventLog(tmp_path) for _ in range(3)]
    events = [Event("done", f"run {number}", "é\n") for number in range(7)]
    for number, event in enumerate(events):
        logs[number % 3].append(event)
    (tmp_path / "7").write_text('["done", "ru')
    assert [list(iter(log.next, None)) for log in logs] == [events] * 3
