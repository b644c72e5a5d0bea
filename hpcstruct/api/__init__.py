"""Train, load, predict and evaluate from Python. docs/api.md is the manual.

These names, and those of `hpcstruct.sklearn`, are all that later releases promise to keep.
"""

from hpcstruct.api.evaluation import evaluate
from hpcstruct.api.experiments import Experiment, experiment
from hpcstruct.api.predictor import Predictor, load
from hpcstruct.api.ranks import rank
from hpcstruct.api.selection import select_features
from hpcstruct.api.training import train
from hpcstruct.core.errors import HpcstructError, InputError, Stopped
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.custom.structure import Structure, StructureError
from hpcstruct.selection.result import Selection

__all__ = [
    "DivergedError",
    "Experiment",
    "HpcstructError",
    "InputError",
    "Predictor",
    "Selection",
    "Stopped",
    "Structure",
    "StructureError",
    "evaluate",
    "experiment",
    "load",
    "rank",
    "select_features",
    "train",
]
