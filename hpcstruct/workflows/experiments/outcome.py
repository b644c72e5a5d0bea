"""What an experiment found: its ranked trials, and the files that hold them."""

import json
import math
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hpcstruct.core.guard import BEST_JOB, REPORT, RESULTS
from hpcstruct.core.table import load
from hpcstruct.core.types import Tree
from hpcstruct.models.pipeline.model import entity_key
from hpcstruct.runs.folder import RunFolder
from hpcstruct.training.caller import IN_MEMORY
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import Job
from hpcstruct.workflows.experiments.runs import PASSING_KEYS, Run
from hpcstruct.workflows.experiments.trials import Design, Trial

OPTIMISTIC = (
    "The best trial was chosen by these scores, so its own is optimistic. Report its model's score "
    "on test data."
)
_SHOWN = 30


@dataclass(frozen=True)
class Standing:
    """A trial, and the lines of `results.jsonl` for its runs."""

    trial: Trial
    varied: Tree
    lines: list[Tree]

    @classmethod
    def of(cls, runs: list[Run], results: list[Tree], share: float) -> Self:
        trial, lines = runs[0].trial, []
        for run, result in zip(runs, results, strict=True):
            status = (
                "failed" if "error" in result else "finished" if share == 1 else "stopped early"
            )
            line = {
                "trial": trial.number,
                "varied": trial.varied,
                "fold": run.fold,
                "seed": run.seed,
            }
            lines.append(line | {"dev": {}, "status": status} | result)
        return cls(trial, trial.varied, lines)

    @property
    def status(self) -> str:
        return min(line["status"] for line in self.lines)

    @property
    def scores(self) -> dict[str, tuple[float, float | None]]:
        """Each score's mean over the runs, and its standard deviation if there are several."""
        names = [] if self.status == "failed" else self.lines[0]["dev"]
        values = {
            name: [line["dev"][name] for line in self.lines if name in line["dev"]]
            for name in names
        }
        return {
            n: (statistics.fmean(v), statistics.stdev(v) if len(v) > 1 else None)
            for n, v in values.items()
        }

    @property
    def mean(self) -> float | None:
        """Of the last score, which ranks the trials."""
        return next((mean for mean, _ in reversed(self.scores.values())), None)

    def merit(self) -> tuple[float, int]:
        return math.inf if self.mean is None else -self.mean, self.trial.number


@dataclass(frozen=True)
class Outcome:
    design: Design
    standings: list[Standing]
    """The best first."""

    @property
    def best(self) -> Standing | None:
        return self.standings[0] if self.standings[0].mean is not None else None

    @property
    def lines(self) -> list[Tree]:
        return sorted(
            (line for each in self.standings for line in each.lines), key=lambda line: line["trial"]
        )

    def rows(self) -> list[list[str]]:
        """The ranked table, with its headings first."""
        names, keys = list(self.standings[0].scores), list(self.design.vary)
        rows = [["rank", "trial", *keys, *names, ""]]
        for rank, each in enumerate(self.standings, 1):
            scores = [each.scores.get(name) for name in names]
            cells = [
                "" if not s else f"{s[0]:.2f}" if s[1] is None else f"{s[0]:.2f} ± {s[1]:.2f}"
                for s in scores
            ]
            notes = ["the job's own settings"] if each.trial.number == 1 and keys else []
            notes += [each.status] if each.status != "finished" else []
            values = [str(each.varied.get(key, "")) for key in keys]
            rows.append([str(rank), str(each.trial.number), *values, *cells, "; ".join(notes)])
        return rows

    def table(self) -> str:
        rows = self.rows()
        widths = [max(map(len, column)) for column in zip(*rows[: _SHOWN + 1], strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows[: _SHOWN + 1]]
        lines += (
            [f"... and {len(rows) - _SHOWN - 1:,} more, in {REPORT}"]
            if len(rows) > _SHOWN + 1
            else []
        )
        return "\n".join([*lines, OPTIMISTIC] if len(self.standings) > 1 else lines).replace(
            "±", "+-"
        )


def write_outcome(outcome: Outcome, folder: RunFolder) -> None:
    folder.write_text(RESULTS, "".join(json.dumps(line) + "\n" for line in outcome.lines))
    folder.write_text(REPORT, load("reporting.experiment:render_page")(outcome))
    if outcome.best is not None:
        folder.write_text(BEST_JOB, _as_toml(outcome.best.trial.job))


def _as_toml(job: Job) -> str:
    """The keys that were chosen, with whole paths, so that the file works from any folder."""

    def line(key: str, value: Any) -> str:
        if catalogue.option_named(key, key).kind is Path and not entity_key({key: value}):
            paths = list(map(os.path.abspath, [value] if isinstance(value, str) else value))
            value = paths[0] if isinstance(value, str) else paths
        return f"{key} = {json.dumps(value, ensure_ascii=False)}\n"

    keys = {
        key: job.settings[key]
        for key in job.options
        if key in job.given | {"model"} and key not in PASSING_KEYS
    }
    keys = {key: value for key, value in keys.items() if value not in (None, IN_MEMORY)}
    text = "".join(line(key, value) for key, value in keys.items() if not isinstance(value, dict))
    for stage, table in keys.items():
        if isinstance(table, dict):
            text += f"\n[{stage}]\n" + "".join(line(*item) for item in table.items())
    return text
