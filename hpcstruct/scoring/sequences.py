"""Scoring files that have one column of labels and no words: CRFsuite data and arrays."""

from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.scoring.files import Evaluation


def score_sequences(gold: Any, predicted: Any, label: str | None) -> Evaluation:
    if label is not None:
        raise bad_file(gold.path, "there is only one column of labels", "Leave out --label")
    for data in (gold, predicted):
        if not any(any(column.names) for column in data.columns.values()):
            raise bad_file(data.path, "there are no labels", "Give gold data and its predictions")
    if not np.array_equal(gold.offsets, predicted.offsets):
        site = min(np.setxor1d(gold.offsets, predicted.offsets)[0], predicted.offsets[-1]) - 1
        cause = f"from here on, sequences end in other places than in {gold.path}"
        raise predicted.refusal(site, cause, "Predict from the gold file")
    (wanted,), (found,) = gold.columns.values(), predicted.columns.values()
    evaluation = Evaluation(gold.describe(), gold=gold, predicted=predicted)
    evaluation.compare_labels(wanted, found)
    return evaluation
