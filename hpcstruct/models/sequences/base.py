"""What the models that give each site of a sequence one label share."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.text.corpus import Column, counted
from hpcstruct.models.base import Model
from hpcstruct.models.sequences.features.pairs import Sites
from hpcstruct.models.sequences.features.vocabulary import Vocabulary
from hpcstruct.models.sequences.inputs import SequenceInput, TemplateInput
from hpcstruct.models.text import check_label_count
from hpcstruct.scoring import label_scores

INPUTS = {
    "conllu": "models.sequences.inputs:TemplateInput",
    "columns": "models.sequences.inputs:TemplateInput",
    "crfsuite": "models.sequences.given_features:AttributeInput",
    "arrays": "models.sequences.given_features:DenseInput",
}
"""How each format of training data is read."""

ALL_ALLOWED = np.zeros((0, 0), bool)


class SequenceModel(Model):
    """Its state has `input`, `labels` (their names) and `nodes` (the features of one label).

    Examples have `offsets` and the sites of `nodes`; those for training also int32 `gold`.
    An entry `allowed`, bool [sites, labels], confines inference to the labels that it marks.
    """

    max_labels: ClassVar[int]
    options: ClassVar[tuple[Option, ...]] = (
        Option("label", str, "", "the column to predict (default: upos, or the last column)"),
        Option(
            "input_columns",
            str,
            "",
            "the columns that a tagger reads, with commas (default: form, or all but the label)",
        ),
        Option("template", Path, None, "a CRF++ template file, in place of the built-in features"),
        Option("min_count", int, 1, "drop features seen fewer times than this", minimum=1),
        Option(
            "pairs",
            str,
            "frequent",
            "which labels a feature has weights for: those observed with it, all, "
            "or all if the feature is frequent",
            choices=("frequent", "observed", "all"),
        ),
        Option(
            "margin",
            float,
            0.0,
            "the lead over a rival that the perceptron and MIRA want for each wrong label",
            minimum=0,
            maximum=1e6,
        ),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.input: SequenceInput = load(INPUTS[state["input"]["format"]])(state["input"])
        self.labels: list[str] = state["labels"]
        if isinstance(self.input, TemplateInput) and "keys" not in state["nodes"]:
            keys = self.input.node_keys(state["nodes"]["origins"])
            self.state = state | {"nodes": state["nodes"] | {"keys": keys}}
        self.nodes = Vocabulary(self.state["nodes"])
        self.margin = float(state["margin"])

    def stored_state(self) -> Tree:
        """Keys do not compress and would be half the file, yet follow from the names."""
        if not isinstance(self.input, TemplateInput):
            return self.state
        nodes = {name: part for name, part in self.nodes.state.items() if name != "keys"}
        return self.state | {"nodes": nodes}

    @classmethod
    def read(cls, path: str, settings: Settings) -> Any:
        return read_sequences(path, settings.get("format"), settings.get("encoding"))

    @classmethod
    def choose_input(
        cls, data: Any, settings: Settings, has_edges: bool
    ) -> tuple[SequenceInput, Column]:
        """How to read such data, and its gold labels. A warm start gives `inherited_input`."""
        chosen = settings.get("inherited_input")
        chosen = chosen or load(INPUTS[data.format]).choose(data, settings, has_edges)
        gold = _gold(chosen, data)
        check_label_count(data, chosen.label_column(data), cls.max_labels)
        return chosen, gold

    def encode(self, data: Any) -> Examples:
        self._check_kind(data)
        nodes = self.nodes.encode(self.input.nodes(data))
        return {"offsets": data.offsets, **stored_sites("node", nodes)}

    def describe(self) -> str:
        size = f"{counted(len(self.labels), 'label')}, {counted(len(self.nodes), 'feature')}"
        return f"{self.input.describe()} ({size})"

    def open_input(self, path: str, settings: Settings) -> Source:
        return self.input.open(path, settings)

    def render(self, data: Any, predicted: Array) -> Any:
        return self.input.render(data, Column(predicted[:, 0], self.labels))

    def score(self, data: Any, predicted: Array) -> dict[str, float]:
        return label_scores(self.gold(data), Column(predicted[:, 0], self.labels), data.offsets)

    def gold(self, data: Any) -> Column:
        self._check_kind(data)
        return _gold(self.input, data)

    @abstractmethod
    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """Up to `count` label sequences, int32 [count, sites], and their scores, best first."""

    def label_names(self) -> list[str]:
        return self.labels

    def named_weights(self, weights: Array) -> Iterator[tuple[str, tuple[str, ...], float]]:
        return self.named_node_weights(weights, self.labels)

    def named_node_weights(
        self, weights: Array, outcomes: list[str]
    ) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each weight of `nodes` but the zeros: its feature's name, its outcome, its value."""
        names = self.input.node_names(self.nodes.state["origins"])
        for row, outcome, weight in self.nodes.nonzero(weights):
            yield names[row], (outcomes[outcome],), weight

    def _check_kind(self, data: Any) -> None:
        if data.format not in self.input.formats:
            cause = f"this was read as {data.describe()}, but the model takes {self.input.title}"
            raise bad_file(data.path, cause, "Give such a file, or name its format with --format")


def stored_sites(prefix: str, sites: Sites) -> Examples:
    return {f"{prefix}_{name}": array for name, array in sites._asdict().items()}


def sites_of(prefix: str, examples: Examples) -> Sites:
    return Sites(
        examples[prefix + "_bounds"], examples[prefix + "_rows"], examples[prefix + "_values"]
    )


def _gold(reader: SequenceInput, data: Any) -> Column:
    name = reader.label_column(data)
    if name not in data.columns or set(data.columns[name].names) <= {"_", ""}:
        cause = f"there are no labels in column {name}"
        raise bad_file(data.path, cause, "Give labelled data, or choose its column with --label")
    gold = data.columns[name]
    if "" in gold.names:
        site = int(np.argmax(gold.ids == gold.names.index("")))
        raise data.refusal(site, "the label is empty", "Give every item a label")
    return gold
