"""Estimate a job's memory, disk and time from a sample of its data, and suggest how to run it."""

import dataclasses
import json
import math
import shlex
import sys
from typing import Any

from hpcstruct import command
from hpcstruct.core.errors import InputError
from hpcstruct.core.memory import format_bytes, node_memory
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.team import Team
from hpcstruct.training.job.arguments import add_job_arguments, job_of
from hpcstruct.training.job.job import Job
from hpcstruct.training.job.locations import sample_job
from hpcstruct.training.sizing.estimate import Needs, idle_bytes
from hpcstruct.training.sizing.planning import Projection, project
from hpcstruct.workflows.planning import (
    Plan,
    WorkflowSizes,
    is_workflow,
    plan_of_run,
    plan_of_workflow,
)

_EXAMPLES = (
    "hpcstruct plan --model beam-tagger --train 'silver/*.conllu.gz' --ranks 24 --nodes 2",
    "hpcstruct plan jobs/ewt-beam-parser.toml --json",
)
_EXAMPLES_A_RANK = 4
"""With fewer in flight for each rank, the ranks wait for the longest sentence."""
_FEWEST_STEPS = 250
_MODEL_BYTES = 16
"""For each weight, while a workflow's model is put together."""
_SECONDS_A_RANK, _MOST_RANKS = 20, 12
_MOST_MINUTES = 24 * 60


def main(argv: list[str], team: Team) -> int:
    parser = command.Parser("plan", __doc__, _EXAMPLES)
    add = parser.add_argument
    add("--ranks", type=command.at_least(1), metavar="N", help="on all nodes; default: one a node")
    add("--nodes", type=command.at_least(1), metavar="N", default=1)
    add("--json", action="store_true", help="print the figures as one JSON object")
    add_job_arguments(parser)
    flags = vars(parser.parse(argv))
    given_ranks, nodes, wants_json = (flags.pop(key) for key in ("ranks", "nodes", "json"))
    ranks = given_ranks or nodes
    if ranks < nodes:
        raise InputError(f"--ranks counts those of all nodes, so it must be at least {nodes}.")
    job = job_of(flags)
    if is_workflow(job):
        plan, sizes = plan_of_workflow(job)
        figures = _workflow_figures(plan, sizes, ranks, nodes)
    else:
        found = project(job)
        plan, job, figures = plan_of_run(found), found.job, _figures(found, ranks, nodes)
    useful = plan.useful_ranks()
    suggested = given_ranks or max(
        min(useful, int(plan.forecast(1, 1).seconds / _SECONDS_A_RANK), _MOST_RANKS), nodes
    )
    figures |= {
        "one_rank_seconds": round(plan.forecast(1, 1).seconds, 1),
        "command_seconds": round(plan.forecast(ranks, nodes, node_memory()).seconds, 1),
        "useful_ranks": useful,
        "suggested_ranks": suggested,
    }
    if is_workflow(job):
        memory = _workflow_figures(plan, sizes, suggested, nodes)["memory_per_node_bytes"]
    else:
        advice, memory, more = _advice(found, suggested, nodes)
        figures, argv = figures | advice, argv + more
    figures["sbatch"] = _sbatch(
        job, suggested, nodes, memory, plan.forecast(suggested, nodes).seconds, argv
    )
    print(json.dumps(figures) if wants_json else _described(job, figures))
    return 0


def _team(ranks: int, nodes: int) -> Team:
    team = Team()
    team.size, team.node_count, team.node_size = ranks, nodes, -(-ranks // nodes)
    return team


def _workflow_figures(plan: Plan, sizes: WorkflowSizes, ranks: int, nodes: int) -> dict[str, Any]:
    team = _team(ranks, nodes)
    beside = idle_bytes(team) + team.node_size * sizes.rank_bytes
    runs = plan.forecast(ranks, nodes, node_memory() - beside).peak_memory
    return {
        "words": sizes.words,
        "runs": len(plan.graph),
        "weights": round(sizes.weights),
        "ranks": ranks,
        "nodes": nodes,
        "memory_per_node_bytes": round(beside + max(runs, _MODEL_BYTES * sizes.weights)),
        "disk_bytes": round(sizes.disk),
    }


def _needs(found: Projection, ranks: int, nodes: int) -> Needs:
    return Needs(found.job, _team(ranks, nodes), found.loading)


def _figures(found: Projection, ranks: int, nodes: int) -> dict[str, Any]:
    needs, sizes = _needs(found, ranks, nodes), found.sizes
    return {
        "words": found.words,
        "sampled_words": found.sampled_words,
        "weights": round(sizes.weights),
        "ranks": ranks,
        "nodes": nodes,
        "memory_per_node_bytes": needs.memory(sizes),
        "shared_memory_bytes": needs.shared_memory(sizes),
        "disk_bytes": needs.disk(sizes.with_words(sizes.words + found.dev_words)),
        "epoch_seconds": round(found.epoch_seconds, 3),
    }


def _advice(found: Projection, ranks: int, nodes: int) -> tuple[dict[str, Any], int, list[str]]:
    """What suits one run on so many ranks, the memory that it then takes, and its further flags."""
    job, settings = found.job, found.job.settings
    batch_size, is_online = settings["batch_size"], "delay" in settings
    if is_online and "batch_size" not in job.given:
        wanted = math.ceil(_EXAMPLES_A_RANK * ranks / (1 + settings["delay"]))
        batch_size = max(batch_size, min(wanted, int(found.sizes.sentences / _FEWEST_STEPS)))
    chosen = dataclasses.replace(
        found, job=dataclasses.replace(job, settings=settings | {"batch_size": batch_size})
    )
    cost = plan_of_run(chosen).graph[0].cost
    is_starved = (
        cost.most_ranks < ranks and nodes == 1 and issubclass(job.learner_class, SparseLearner)
    )
    advice = {
        "parallel": "lockfree" if is_starved else "minibatch",
        "batch_size": batch_size,
        "projected_epoch_seconds": round(
            cost.seconds(min(ranks, cost.most_ranks), nodes) / settings["epochs"], 3
        ),
    }
    changed = ["--batch-size", str(batch_size), "--delay", str(settings.get("delay"))]
    return (
        advice,
        _needs(chosen, ranks, nodes).memory(found.sizes),
        changed if batch_size != settings["batch_size"] else [],
    )


def _sbatch(
    job: Job, ranks: int, nodes: int, memory: float, seconds: float, argv: list[str]
) -> str:
    line = [
        "sbatch",
        f"--nodes={nodes}",
        f"--ntasks-per-node={-(-ranks // nodes)}",
        f"--ntasks={ranks}",
        f"--mem={math.ceil(1.2 * memory / 2**30 + 1)}G",  # This leaves room for the page cache.
        f"--time={min(10 + math.ceil(2 * seconds / 60), _MOST_MINUTES)}",
        f"slurm/{'multi' if nodes > 1 else 'one'}-node.sbatch",
        *([str(sample_job())] if job.uses_sample else []),
    ]
    return shlex.join([*line, *_without_own_flags(argv)])


def _without_own_flags(argv: list[str]) -> list[str]:
    kept, words = [], iter(argv)
    for word in words:
        if word in ("--ranks", "--nodes"):
            next(words)
        elif word.partition("=")[0] not in ("--ranks", "--nodes", "--json"):
            kept.append(word)
    return kept


def _described(job: Job, figures: dict[str, Any]) -> str:
    words, sampled = figures["words"], figures.get("sampled_words", figures["words"])
    basis = "" if sampled == words else f" (projected from a sample of {sampled:,} words)"
    team, what = _team(figures["ranks"], figures["nodes"]), f"with {job.learner_class.name}"
    what = f"in {counted(figures['runs'], 'run')}" if "runs" in figures else what
    lines = [
        f"Plan for {job.model_class.name} {what}: {team.describe()}",
        f"words: {'' if sampled == words else 'about '}{words:,}",
        f"weights: {figures['weights']:,}{basis}",
        f"memory: about {format_bytes(figures['memory_per_node_bytes'])} a node at its peak",
    ]
    if "shared_memory_bytes" in figures:
        lines.append(f"/dev/shm: about {format_bytes(figures['shared_memory_bytes'])} of that")
    lines.append(f"disk: about {format_bytes(figures['disk_bytes'])}")
    if "epoch_seconds" in figures:
        lines.append(f"epoch: {_duration(figures['epoch_seconds'])} on one rank")
    alone = f", and {_duration(figures['one_rank_seconds'])} on one rank" if team.size > 1 else ""
    lines.append(
        f"command: {_duration(figures['command_seconds'])}{alone} (projected from timing a sample)"
    )
    lines.append(f"ranks: more than {figures['useful_ranks']} gain little")
    if "parallel" in figures:
        size = f", --batch-size {figures['batch_size']}" if "delay" in job.settings else ""
        if figures["parallel"] == "lockfree":
            size = " (its results vary from run to run; the line below keeps to the job's strategy)"
        lines.append(f"suits it: --parallel {figures['parallel']}{size}")
    return "\n".join([*lines, figures["sbatch"]])


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} s"


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
