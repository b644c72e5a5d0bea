"""A new model is one file and one line in MODELS. This file is such a model, and its tests."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.options import Option
from hpcstruct.core.records import add_constraint
from hpcstruct.models import MODELS
from hpcstruct.models.abilities import ListModel
from hpcstruct.models.base import MarginModel
from hpcstruct.models.lists import Batch
from hpcstruct.training.job import catalogue
from tests.support import call_command, model_weights


@dataclass
class Numbers:
    path: str
    numbers: list
    answers: list

    def __len__(self):
        return len(self.numbers)

    def describe(self):
        return f"{len(self)} numbers"

    def fingerprint(self):
        return hashlib.sha256(repr((self.numbers, self.answers)).encode()).hexdigest()


class Remainder(MarginModel, ListModel):
    """Labels a number 0 or 1, with one weight for each remainder that it may leave."""

    name = "remainder"
    options = (Option("divisor", int, 2, "what the numbers are divided by", minimum=1),)

    def __init__(self, state):
        super().__init__(state)
        self.weight_count = state["divisor"]

    @classmethod
    def read(cls, path, settings):
        return Numbers(path, *np.loadtxt(path, int).T.tolist())

    @classmethod
    def from_lists(cls, name, inputs, answers, format):
        return Numbers(name, inputs, answers)

    def batch_of(self, name, inputs):
        return Batch(Numbers(name, inputs, []))

    def to_lists(self, batch, predicted):
        return predicted[:, 0].tolist()

    @classmethod
    def build(cls, data, settings):
        model = cls({"divisor": settings["divisor"]})
        return model, model.encode(data) | {"gold": np.array(data.answers)}

    def encode(self, data):
        rows = np.array(data.numbers, np.int32) % self.weight_count
        return {"offsets": np.arange(len(data) + 1), "rows": rows}

    def describe(self):
        return "a class from a remainder"

    def constraints(self, examples, ids, weights, k_best, records):
        for example in ids:
            row = examples["rows"][[example]]
            sign = np.float32([2 * examples["gold"][example] - 1])
            records.buffer = add_constraint(records.buffer, example, 1.0, row, sign, weights, False)

    def predict(self, examples, ids, weights, out):
        out[ids, 0] = weights[examples["rows"][ids]] > 0

    def score(self, data, predicted):
        return {"accuracy": 100 * float(np.mean(predicted[:, 0] == data.answers))}

    open_input = render = None


DATA = list(range(60)), [int(number % 3 == 1) for number in range(60)]
JOB = {"model": "remainder", "divisor": 3, "train": DATA, "batch_size": 7, "progress": "none"}


@pytest.fixture(autouse=True)
def _one_line_in_the_table(monkeypatch):
    monkeypatch.setitem(MODELS, "remainder", "models.base:Remainder")
    monkeypatch.setattr("hpcstruct.models.base.Remainder", Remainder, raising=False)
    # The choices of --model are read from the table on import, which is long past.
    choice, *others = catalogue.JOB_OPTIONS
    choice = Option(**vars(choice) | {"choices": tuple(MODELS)})
    monkeypatch.setattr(catalogue, "JOB_OPTIONS", (choice, *others))


def test_it_trains_resumes_and_predicts_from_python(tmp_path):
    whole = api.train(**JOB, epochs=4)
    api.train(**JOB, epochs=2, out=tmp_path)
    resumed = api.train(**JOB, epochs=4, out=tmp_path)
    assert len(resumed.history) == 4
    np.testing.assert_array_equal(resumed.weights, whole.weights)
    assert api.load(tmp_path).predict([100, 101, 102, 103]) == [1, 0, 0, 1]
    assert resumed.score(DATA) == {"accuracy": 100}


def test_its_options_are_flags(tmp_path):
    np.savetxt(file := tmp_path / "numbers.txt", np.transpose(DATA), "%d")
    flags = "--model", "remainder", "--divisor", 6, "--train", file, "--out", tmp_path / "run"
    call_command("train", *flags)
    assert (model_weights(tmp_path / "run") > 0).tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("asker", "request_of"),
    [
        ("warm_start", lambda run: api.train(**JOB, warm_start=run)),
        ("jackknife", lambda run: api.train(**JOB, jackknife=2)),
        ("select_features", lambda run: api.train(**JOB, select_features=1)),
        ("n_best", lambda run: api.load(run).n_best([1], 2)),
        ("marginals", lambda run: api.load(run).marginals([1])),
        ("fixed", lambda run: api.load(run).predict([1], fixed=[[0]])),
        ("explain", lambda run: call_command("explain", run, Path(run, "metrics.jsonl"))),
    ],
)
def test_what_it_lacks_is_refused_by_name(tmp_path, asker, request_of):
    api.train(**JOB, epochs=1, out=tmp_path)
    with pytest.raises(api.InputError, match=f"{asker}`? needs a model .* remainder cannot. Use"):
        request_of(tmp_path)
