"""How far a run has come: its epochs' metrics, its best epoch, and the epoch under way."""

from dataclasses import dataclass, field
from typing import Any

from hpcstruct.core.types import Settings
from hpcstruct.parallel.phases import PHASES

DEV_IS_TRAINING = "dev_is_training"
"""A run adds this setting if some of its dev data is trained on too."""


@dataclass
class History:
    """Kept on rank 0. Its fields are JSON values, stored in the checkpoint as they are."""

    metrics: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    converged: bool = False
    train_seconds: float = 0.0
    """Spent on the epoch under way, in this process and earlier ones; so are the phases."""
    phase_seconds: list[float] = field(default_factory=lambda: [0.0] * len(PHASES))

    @property
    def epochs_done(self) -> int:
        return len(self.metrics)

    @property
    def best_scores(self) -> dict[str, float]:
        return self.metrics[self.best_epoch - 1]["dev"] if self.best_epoch else {}

    @property
    def stalled(self) -> bool:
        """Whether the last epoch found the objective level, but the weights short of an optimum."""
        return bool(self.metrics and self.metrics[-1].get("stalled"))

    def add_time(self, seconds: float, phases_by_rank: list[list[float]]) -> None:
        self.train_seconds += seconds
        for phase, times in enumerate(zip(*phases_by_rank, strict=True)):
            self.phase_seconds[phase] += sum(times) / len(times)

    def end_epoch(self, scores: dict[str, float], facts: dict[str, Any]) -> bool:
        """Record the epoch; True if it is the best. Until one scores above zero, the latest is."""
        best = _deciding(self.best_scores) if self.best_scores else 0
        is_best = not best or _deciding(scores) > best
        phases = {name: round(s, 6) for name, s in zip(PHASES, self.phase_seconds, strict=True)}
        line = {"epoch": self.epochs_done + 1, "train_seconds": round(self.train_seconds, 6)}
        self.metrics.append({**line, "dev": scores, **facts, "phases": phases})
        self.train_seconds, self.phase_seconds = 0.0, [0.0] * len(PHASES)
        if is_best:
            self.best_epoch = self.epochs_done
        return is_best

    def phase_totals(self, ranks: int) -> dict[str, float]:
        """Seconds by phase, over the epochs that ended on so many ranks."""
        epochs = [line["phases"] for line in self.metrics if line["ranks"] == ranks]
        return {name: sum(phases[name] for phases in epochs) for name in PHASES}

    def limits_reached(self, settings: Settings) -> list[str]:
        counts = {"epochs": self.epochs_done, "patience": self.epochs_done - self.best_epoch}
        return [key for key, count in counts.items() if 0 < settings[key] <= count]

    def reason_to_finish(self, settings: Settings) -> str | None:
        if self.converged and self.stalled:
            return f"the search stalled after {_epochs(self.epochs_done)}"
        if self.converged:
            return f"the learner converged in {_epochs(self.epochs_done)}"
        limits = self.limits_reached(settings)
        if "epochs" in limits:
            return f"{_epochs(self.epochs_done)} done"
        if "patience" in limits:
            return f"the dev score has not improved for {_epochs(settings['patience'])}"
        return None


def scored_on(settings: Settings) -> str:
    """What the screen calls the scores on the dev data."""
    return "training" if settings.get(DEV_IS_TRAINING) else "dev"


def describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in scores.items())


def _deciding(scores: dict[str, float]) -> float:
    return list(scores.values())[-1]


def _epochs(count: int) -> str:
    return "1 epoch" if count == 1 else f"{count} epochs"
