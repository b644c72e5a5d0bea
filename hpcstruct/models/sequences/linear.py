"""What the taggers share whose scores are sums of their features' weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus, counted
from hpcstruct.models.base import SCALES
from hpcstruct.models.blocks import Size
from hpcstruct.models.sequences.base import SequenceModel, check_kind, input_of
from hpcstruct.models.sequences.features.scoring.dictionary import Dictionary
from hpcstruct.models.sequences.features.scoring.pruning import NO_PRUNING, pruning_of
from hpcstruct.models.sequences.features.scoring.scales import table_scales
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.pairs import Sites
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.inputs import TemplateInput
from hpcstruct.models.text import RESOURCE_OPTIONS


class LinearTagger(SequenceModel):
    """Its state also has `nodes`, the features of one label, and its examples their sites.

    With `pruning` in its state, it gives each site one of its dictionary's `lists`.
    """

    options: ClassVar[tuple[Option, ...]] = (
        *SequenceModel.options,
        Option(
            "template",
            Path,
            None,
            "a file of CRF++ templates or Wapiti patterns, in place of the built-in features",
            is_fixed=True,
        ),
        *RESOURCE_OPTIONS,
        Option("min_count", int, 1, "drop features seen fewer times than this", minimum=1),
        Option(
            "max_features",
            int,
            5_000_000,
            "keep this many of the commonest features; 0 keeps all",
            minimum=0,
        ),
        Option(
            "pairs",
            str,
            "frequent",
            "which labels a feature has weights for: those observed with it, all, "
            "or all if the feature is frequent",
            choices=("frequent", "observed", "all"),
            is_fixed=True,
        ),
        Option(
            "prune_from",
            int,
            100,
            "with this many labels or more, consider only each word's likely ones, and share "
            "weights between labels with the same parts; 0 never does",
            minimum=0,
            is_fixed=True,
        ),
        Option(
            "margin",
            float,
            0.0,
            "the lead over a rival that the perceptron and MIRA want for each wrong label",
            minimum=0,
            maximum=1e6,
            suits_learner=True,
        ),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        if isinstance(self.input, TemplateInput) and "keys" not in state["nodes"]:
            keys = self.input.node_keys(state["nodes"]["origins"])
            self.state = state | {"nodes": state["nodes"] | {"keys": keys}}
        self.nodes = Vocabulary(self.state["nodes"])
        self.parts: list[str] = []
        self.pruning, self.dictionary = NO_PRUNING, None
        if "pruning" in state:
            self.parts = state["pruning"]["parts"]
            self.pruning = pruning_of(state["pruning"], len(self.labels))
            self.dictionary = Dictionary(state["pruning"]["dictionary"])
        self.margin = float(state["margin"])

    def stored_state(self) -> Tree:
        """Omit the features' hash keys: they would be half the file, and follow from the names."""
        if not isinstance(self.input, TemplateInput):
            return self.state
        nodes = {name: part for name, part in self.nodes.state.items() if name != "keys"}
        return self.state | {"nodes": nodes}

    def feature_scales(self, examples: Examples) -> Array | None:
        """Only the features of single labels can have values."""
        sites, table = sites_of("node", examples), self.nodes.table
        if SCALES in examples or not len(sites.values):
            return examples.get(SCALES)
        scales = np.ones(self.weight_count, np.float32)
        scales[table.first : self.nodes.end] = table_scales(sites, table)
        return scales

    @classmethod
    def entries_per_site(cls, sample: Corpus, settings: Settings) -> float:
        reader = input_of(settings["input"])
        edges = len(reader.atom_counts(EDGE)) * cls.has_edges
        return edges + reader.entries_per_site(sample)

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        return {"margin": settings["margin"]}

    def encode(self, data: Corpus) -> Examples:
        check_kind(self.input, data)
        nodes = self.nodes.encode(self.input.nodes(data))
        return {"offsets": data.offsets, **stored_sites("node", nodes), **self.lists(data)}

    def lists(self, data: Corpus) -> Examples:
        if self.dictionary is None or not isinstance(self.input, TemplateInput):
            return {}
        return {"lists": self.dictionary.lists(self.input.words(data))}

    def outcomes_of(self, state: int) -> list[int]:
        """The outcomes of `nodes` whose weights add up to a state's score."""
        starts = self.pruning.part_starts[state : state + 2].tolist() or [0]
        return [state, *self.pruning.parts[slice(*starts)].tolist()]

    def describe(self) -> str:
        size = counted(len(self.labels), "label")
        size += ", pruned, " if "pruning" in self.state else ", "
        size += counted(len(self.nodes), "feature")
        return f"{self.input.describe()} ({size}{self.nodes.describe_dropped()})"

    def size(self) -> Size:
        return Size(self.weight_count, len(self.nodes))

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        nodes = self.nodes.projected(half.nodes, growth, settings)
        others = self.weight_count - (self.nodes.end - self.nodes.table.first)
        return Size(nodes.weights + others, nodes.features)

    def named_weights(self, weights: Array) -> Iterator[tuple[str, tuple[str, ...], float]]:
        return self.named_node_weights(weights, self.labels)

    def named_node_weights(
        self, weights: Array, outcomes: list[str]
    ) -> Iterator[tuple[str, tuple[str, ...], float]]:
        """Each weight of `nodes` but the zeros: its feature's name, its outcome, its value."""
        names = self.input.node_names(self.nodes.state["origins"])
        outcomes = outcomes + [f"*{part}*" for part in self.parts]
        for row, outcome, weight in self.nodes.nonzero(weights):
            yield names[row], (outcomes[outcome],), weight


def part_count(state: Tree) -> int:
    return len(state["pruning"]["parts"]) if "pruning" in state else 0


def stored_sites(prefix: str, sites: Sites) -> Examples:
    return {f"{prefix}_{name}": array for name, array in sites._asdict().items()}


def sites_of(prefix: str, examples: Examples) -> Sites:
    return Sites(
        examples[prefix + "_bounds"], examples[prefix + "_rows"], examples[prefix + "_values"]
    )
