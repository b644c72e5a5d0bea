"""From sklearn-crfsuite's parameters to job keys. What has no counterpart is refused by name."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option

_UNCAPPED = 1e18


class ParameterError(InputError, ValueError):
    """It is a ValueError, as scikit-learn expects."""


@dataclass(frozen=True)
class _Algorithm:
    settings: dict[str, Any]
    """Its job keys when no parameter is given."""
    keys: dict[str, Option]
    """By parameter, the job key that it sets and the values that it may have."""
    fixed: dict[str, tuple[Any, ...]]
    """Parameters that are taken only at these values, of which CRFsuite's default is first."""
    unused: tuple[str, ...]
    """Numbers that only steer CRFsuite's own stopping rules and searches, and are ignored."""


def _key(name: str, kind: type, minimum: float) -> Option:
    return Option(name, kind, None, "", minimum=minimum)


_C2 = _key("c2", float, 0)
_ALGORITHMS = {
    "lbfgs": _Algorithm(
        {
            "learner": "lbfgs",
            "epochs": 10_000,
            "c1": 0,
            "c2": 1,
            "corrections": 6,
            "tolerance": 1e-5,
            "batch_size": 8,
        },
        {
            "c1": _key("c1", float, 0),
            "c2": _C2,
            "num_memories": _key("corrections", int, 1),
            "delta": _key("tolerance", float, 0),
        },
        {"linesearch": ("MoreThuente", "Backtracking")},
        ("epsilon", "period", "max_linesearch"),
    ),
    "l2sgd": _Algorithm(
        {"learner": "sgd", "epochs": 100, "c2": 1},
        {"c2": _C2, "calibration_eta": _key("gain", float, 1e-12)},
        {},
        (
            "delta",
            "period",
            "calibration_rate",
            "calibration_samples",
            "calibration_candidates",
            "calibration_max_trials",
        ),
    ),
    "ap": _Algorithm({"learner": "perceptron", "epochs": 100, "margin": 0}, {}, {}, ("epsilon",)),
    "pa": _Algorithm(
        {"learner": "mira", "epochs": 100, "margin": 0, "max_step": 1},
        {"c": _key("max_step", float, 1e-9)},
        {"pa_type": (1, 0), "error_sensitive": (True,), "averaging": (True,)},
        ("epsilon",),
    ),
}
_LONG_NAMES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
_COMMON_KEYS = {"max_iterations": _key("epochs", int, 1), "batch_size": _key("batch_size", int, 1)}
_READ_ELSEWHERE = {"algorithm", "min_freq", "all_possible_states", "all_possible_transitions"} | {
    "verbose",
    "model_filename",
    "keep_tempfiles",
    "n_jobs",
}


def short_name(algorithm: object) -> str:
    name = str(algorithm).lower()
    return _LONG_NAMES.get(name, name)


def job_keys(parameters: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in parameters.items() if value is not None}
    name = short_name(given.get("algorithm", "lbfgs"))
    algorithm = _ALGORITHMS.get(name)
    if algorithm is None:
        raise ParameterError(f"hpcstruct lacks algorithm={name!r}. Use lbfgs, l2sgd, ap or pa.")
    settings = {"model": "chain", "tag_scheme": "none", "batch_size": 1, "max_features": 0}
    settings["balance_recall"] = False  # CRFsuite only reports on its holdout data.
    settings |= algorithm.settings | _feature_keys(given)
    settings["progress"] = "lines" if given.get("verbose") else "none"
    if name == "lbfgs" and given.get("max_iterations") == 0:  # This means no limit in CRFsuite.
        del given["max_iterations"]
    keys, fixed = algorithm.keys | _COMMON_KEYS, algorithm.fixed
    for parameter in sorted(given.keys() - _READ_ELSEWHERE):
        value = given[parameter]
        if parameter in keys:
            settings[keys[parameter].name] = _checked(keys[parameter], parameter, value)
        elif parameter in algorithm.unused:
            _checked(_key(parameter, float, 0), parameter, value)
        elif parameter not in fixed:
            raise ParameterError(f"hpcstruct has no {parameter} for {name}. Leave it out.")
        elif value not in fixed[parameter]:
            allowed = " or ".join(map(repr, fixed[parameter]))
            raise ParameterError(
                f"hpcstruct lacks {parameter}={value!r}. Leave it out, or give {allowed}."
            )
    if given.get("pa_type") == 0:
        settings["max_step"] = _UNCAPPED
    return settings


def rank_count(n_jobs: Any) -> int:
    """As in scikit-learn, -1 is every core, -2 all but one, and None is 1."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ParameterError(f"n_jobs is {n_jobs!r}, but must be a number of ranks, or -1 for all.")
    # Unlike `os`, joblib knows of containers' limits and hardware threads.
    from joblib import cpu_count

    count = int(n_jobs)
    return count if count > 0 else max(cpu_count(only_physical_cores=True) + 1 + count, 1)


def _feature_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """In CRFsuite a pair that was never seen has frequency 0, so any cut-off removes it."""
    least = _checked(_key("min_count", float, -math.inf), "min_freq", given.get("min_freq", 0))
    pairs, transitions = (
        "all" if given.get(name) and least <= 0 else "observed"
        for name in ("all_possible_states", "all_possible_transitions")
    )
    return {"pairs": pairs, "transitions": transitions, "min_count": max(math.ceil(least), 1)}


def _checked(option: Option, parameter: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if option.kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return option.check(value, parameter)
    except InputError as error:
        raise ParameterError(*error.args) from None
