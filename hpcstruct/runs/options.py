"""Settings that every command with checkpoints takes."""

from hpcstruct.core.options import Option

TIME_BUDGET = Option(
    "time_budget",
    float,
    None,
    "checkpoint and exit 75 after these seconds",
    minimum=0,
    may_change=True,
)
FRESH = Option(
    "fresh", bool, False, "discard the run in --out instead of resuming it", may_change=True
)
