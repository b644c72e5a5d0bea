"""Projecting a whole command's time: its runs' costs, and the schedule that they would get."""

import tempfile
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hpcstruct.encoder.vectors import ENCODER_BYTES, vector_examples, vectors_at
from hpcstruct.formats.text.sentences.corpus import VECTORS
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import Caller
from hpcstruct.training.job.job import Job
from hpcstruct.training.sizing.planning import Projection
from hpcstruct.workflows.costs import cost_of, run_cost
from hpcstruct.workflows.jackknife import tagged_columns, tagger_stages
from hpcstruct.workflows.opening import Opened, opened
from hpcstruct.workflows.pipeline import Treebank
from hpcstruct.workflows.schedule import Cluster, Forecast, Vertex, forecast
from hpcstruct.workflows.settings import stage_keys
from hpcstruct.workflows.stages import Material, Stage, whole_job_stage

_START_SECONDS = 1.5
"""Starting Python and MPI, and loading kernels from a warm cache."""
_WEIGHT_SECONDS = 3e-8
"""Gathering a weight into the model, and writing it."""
_TRIAL_WORDS, _TRIAL_SECONDS, _ENCODED_WORDS = 50_000, 0.5, 1000
_SLACK, _MOST_RANKS = 1.15, 256


@dataclass(frozen=True)
class Plan:
    graph: list[Vertex]
    alone: float
    """Seconds outside the runs that more ranks do not shorten."""
    shared: float
    """Seconds outside the runs, on one rank, that all ranks divide."""

    def forecast(self, ranks: int, nodes: int, room: float = np.inf) -> Forecast:
        """Its seconds are those of the whole command."""
        found = forecast(self.graph, Cluster({n: n * nodes // ranks for n in range(ranks)}, room))
        outside = _START_SECONDS + self.alone + self.shared / ranks
        return found._replace(seconds=found.seconds + outside)

    def useful_ranks(self) -> int:
        """Beyond so many ranks of one node, the command ends less than 15% sooner."""
        counts = sorted({min(round(1.4**power), _MOST_RANKS) for power in range(18)})
        seconds = {ranks: self.forecast(ranks, 1).seconds for ranks in counts}
        return min(ranks for ranks in counts if seconds[ranks] <= _SLACK * min(seconds.values()))


@dataclass(frozen=True)
class WorkflowSizes:
    words: int
    weights: float
    disk: float
    rank_bytes: float
    """What each rank holds beside the runs: the data, and any encoder."""


def is_workflow(job: Job) -> bool:
    return job.model_class is Pipeline or bool(
        job.settings["jackknife"] or job.settings.get("encoder")
    )


def plan_of_run(found: Projection) -> Plan:
    sizes, job = found.sizes, found.job
    epoch = found.epoch_seconds * (1 + 0.5 * found.dev_words / sizes.words)
    cost = run_cost(job, 0, epoch, sizes.sentences, 0, is_alone=True)
    loading = (0, found.load_seconds) if found.loading.is_stored else (found.load_seconds, 0)
    return Plan(
        [Vertex("run", "run", (), cost)], loading[0] + _WEIGHT_SECONDS * sizes.weights, loading[1]
    )


def plan_of_workflow(job: Job) -> tuple[Plan, WorkflowSizes]:
    """It reads all the data, and trains each kind of stage on a sample for a moment."""
    if job.settings["jackknife"] and job.model_class is not Pipeline:
        job = replace(
            job,
            settings=job.settings | {"input_columns": tagged_columns(job)},
            given=job.given | {"input_columns"},
        )
    job, started = (
        replace(job, settings=job.settings | {"out": None, "encoded": None}),
        time.perf_counter(),
    )
    with tempfile.TemporaryDirectory() as folder:
        caller = Caller(progress=Progress("none"), spare_folder=folder)
        with opened(job, Team(), StopRequest(), caller, "", "") as real:
            work = _Sampling(**vars(real)).read(job, caller).with_encoder(None).encoded()
            stages = _stages(work)
            alone = time.perf_counter() - started - sum(seconds for seconds, _, _ in work.encodings)
            wholes = {stage.kind: stage.whole or stage for stage in stages}
            costs = {
                kind: cost_of(stage.job(), *stage.prepare({})[:2], _TRIAL_WORDS, _TRIAL_SECONDS)
                for kind, stage in wholes.items()
            }
    graph = [stage.vertex(costs[stage.kind]) for stage in stages]
    weights = sum(cost.weights for cost in costs.values())
    encoding, vector_bytes = (sum(each[n] for each in work.encodings) for n in (1, 2))
    words = int(work.train.offsets[-1])
    rank_bytes = 600 * words + (ENCODER_BYTES if work.encoder else 0)
    sizes = WorkflowSizes(words, weights, vector_bytes + 48 * weights, rank_bytes)
    return Plan(graph, alone + _WEIGHT_SECONDS * weights, encoding), sizes


def _stages(work: Opened) -> list[Stage]:
    job = work.job
    if job.model_class is Pipeline:
        return Treebank(work, {}).stages(stage_keys(job), job.settings["jackknife"])
    taggers = tagger_stages(job.settings, work.train, work.dev) if job.settings["jackknife"] else []
    return [*taggers, whole_job_stage(job, lambda _: Material(work.train, work.dev), taggers)]


@dataclass(frozen=True)
class _Sampling(Opened):
    """It encodes a few sentences of each corpus, whose vectors then stand in for all."""

    encodings: list[tuple[float, float, float]] = field(default_factory=list)
    """For each corpus: the seconds that its sample took, and the seconds and bytes of the whole."""

    def with_vectors(self, corpus: Any) -> Any:
        if corpus is None or self.encoder is None:
            return corpus
        words, started = int(corpus.offsets[-1]), time.perf_counter()
        step = -(-words // _ENCODED_WORDS)
        sample = super().with_vectors(corpus.taken(np.arange(len(corpus)) % step == 0))
        seconds, size = (
            time.perf_counter() - started,
            vectors_at(vector_examples(sample), np.arange(1)).nbytes,
        )
        self.encodings.append((seconds, seconds * words / sample.offsets[-1], size * words))
        rows = np.resize(sample.numbers[VECTORS], words)
        return replace(corpus.with_numbers({VECTORS: rows}), schema=sample.schema)
