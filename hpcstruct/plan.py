"""Estimate a job's memory, disk and time from a sample of its data, and suggest how to run it."""

import dataclasses
import json
import math
import shlex
import sys
from typing import Any

from hpcstruct import command
from hpcstruct.core.errors import InputError
from hpcstruct.core.memory import format_bytes
from hpcstruct.learners.sparse import SparseLearner
from hpcstruct.mpi.team import Team
from hpcstruct.training.job.arguments import add_job_arguments, job_of
from hpcstruct.training.job.locations import sample_job
from hpcstruct.training.sizing.estimate import Needs
from hpcstruct.training.sizing.planning import Projection, project

_EXAMPLES = (
    "hpcstruct plan --model beam-tagger --train 'silver/*.conllu.gz' --ranks 24 --nodes 2",
    "hpcstruct plan jobs/ewt-beam-parser.toml --json",
)
_EXAMPLES_A_RANK = 4
"""With fewer in flight for each rank, the ranks wait for the longest sentence."""
_FEWEST_STEPS = 250
_EFFICIENCY = 0.6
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
    found = project(job_of(flags))
    figures = _figures(found, ranks, nodes)
    figures |= _advice(found, given_ranks or max(_useful_ranks(found), nodes), nodes, argv)
    print(json.dumps(figures) if wants_json else _described(found, figures))
    return 0


def _needs(found: Projection, ranks: int, nodes: int) -> Needs:
    team = Team()
    team.size, team.node_count, team.node_size = ranks, nodes, -(-ranks // nodes)
    return Needs(found.job, team, found.loading)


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


def _useful_ranks(found: Projection) -> int:
    seconds = found.epoch_seconds * found.job.settings["epochs"]
    return max(1, min(int(seconds / _SECONDS_A_RANK), _MOST_RANKS))


def _advice(found: Projection, ranks: int, nodes: int, argv: list[str]) -> dict[str, Any]:
    job, settings = found.job, found.job.settings
    batch_size, is_online = settings["batch_size"], "delay" in settings
    if is_online and "batch_size" not in job.given:
        wanted = math.ceil(_EXAMPLES_A_RANK * ranks / (1 + settings["delay"]))
        batch_size = max(batch_size, min(wanted, int(found.sizes.sentences / _FEWEST_STEPS)))
    busy = min(ranks, batch_size * (1 + settings["delay"]) / 2) if is_online else ranks
    epoch = found.epoch_seconds / max(_EFFICIENCY * busy, 1)
    seconds = 1.5 * (found.load_seconds / max(_EFFICIENCY * ranks, 1) + settings["epochs"] * epoch)
    chosen = dataclasses.replace(job, settings=settings | {"batch_size": batch_size})
    memory = _needs(dataclasses.replace(found, job=chosen), ranks, nodes).memory(found.sizes)
    is_starved = busy < ranks and nodes == 1 and issubclass(job.learner_class, SparseLearner)
    strategy = "lockfree" if is_starved and ranks > 1 else "minibatch"
    changed = ["--batch-size", str(batch_size), "--delay", str(settings.get("delay"))]
    line = [
        "sbatch",
        f"--nodes={nodes}",
        f"--ntasks-per-node={-(-ranks // nodes)}",
        f"--ntasks={ranks}",
        f"--mem={math.ceil(1.2 * memory / 2**30 + 1)}G",  # This leaves room for the page cache.
        f"--time={min(10 + math.ceil(seconds / 60), _MOST_MINUTES)}",
        f"slurm/{'multi' if nodes > 1 else 'one'}-node.sbatch",
        *([str(sample_job())] if job.uses_sample else []),
        *_without_own_flags(argv),
        *(changed if batch_size != settings["batch_size"] else []),
    ]
    advice = {
        "parallel": strategy,
        "batch_size": batch_size,
        "sbatch": shlex.join(line),
    }
    return advice | {"suggested_ranks": ranks, "projected_epoch_seconds": round(epoch, 3)}


def _without_own_flags(argv: list[str]) -> list[str]:
    kept, words = [], iter(argv)
    for word in words:
        if word in ("--ranks", "--nodes"):
            next(words)
        elif word.partition("=")[0] not in ("--ranks", "--nodes", "--json"):
            kept.append(word)
    return kept


def _described(found: Projection, figures: dict[str, Any]) -> str:
    job, team = found.job, _needs(found, figures["ranks"], figures["nodes"]).team
    is_whole = found.sampled_words == found.words
    basis = "" if is_whole else f" (projected from a sample of {found.sampled_words:,} words)"
    lines = [
        f"Plan for {job.model_class.name} with {job.learner_class.name}: {team.describe()}",
        f"words: {'' if is_whole else 'about '}{found.words:,}",
        f"weights: {figures['weights']:,}{basis}",
        f"memory: about {format_bytes(figures['memory_per_node_bytes'])} a node at its peak",
        f"/dev/shm: about {format_bytes(figures['shared_memory_bytes'])} of that",
        f"disk: about {format_bytes(figures['disk_bytes'])}",
        f"epoch: {_duration(found.epoch_seconds)} on one rank (projected from timing the sample)",
    ]
    if (ranks := figures["suggested_ranks"]) > 1:
        time = _duration(figures["projected_epoch_seconds"])
        lines.append(
            f"epoch: {time} on {ranks} ranks (a projection, at {_EFFICIENCY:.0%} efficiency)"
        )
    size = f", --batch-size {figures['batch_size']}" if "delay" in job.settings else ""
    if figures["parallel"] == "lockfree":
        size = " (its results vary from run to run; the line below keeps to the job's strategy)"
    return "\n".join(
        [*lines, f"suits it: --parallel {figures['parallel']}{size}", figures["sbatch"]]
    )


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} s"


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
