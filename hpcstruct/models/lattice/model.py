"""A CRF on grids with four neighbours: denoising, segmentation, detection by blocks."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.records import (
    Records,
    add_constraint,
    add_record,
    record_indices,
    record_values,
)
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.grids.arrays import ArraySource
from hpcstruct.formats.grids.base import Grids
from hpcstruct.formats.grids.reading import open_grids
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.models.abilities import DenseFeatureModel, GrowingModel, ListModel
from hpcstruct.models.base import (
    ANCHOR,
    MarginModel,
    ProbabilisticModel,
    longest_example,
)
from hpcstruct.models.lattice import encoding, features
from hpcstruct.models.lattice.grid import Grid, Limits, Parts, count_parts, make_grid
from hpcstruct.models.lattice.max_product import best_labelling
from hpcstruct.models.lattice.mean_field import mean_field_loss, pseudo_likelihood_loss
from hpcstruct.models.lattice.sum_product import bethe_loss, propagate_beliefs
from hpcstruct.models.lists import Batch, as_array, required
from hpcstruct.scoring.grids import site_scores

OBJECTIVES = {
    "bp": bethe_loss,
    "mean-field": mean_field_loss,
    "pseudo-likelihood": pseudo_likelihood_loss,
}
LIMITS = {"sweeps": 200, "tolerance": 1e-4}
SEARCH_SWEEPS = 10

# Weights that overflow give a loss that is not finite, which the learners report.
_quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore")


class Lattice(ProbabilisticModel, MarginModel, DenseFeatureModel, GrowingModel, ListModel):
    """The weights are three matrices, end to end, that give the scores of a grid's `Parts`:

    [site features, labels], [edge features, labels] for agreeing, and [2, labels, labels].
    """

    name = "lattice"
    takes = "grids, such as shapes:train"
    options = (
        Option(
            "objective",
            str,
            "bp",
            "how gradient learners approximate the likelihood; bp is loopy belief propagation",
            choices=tuple(OBJECTIVES),
        ),
        Option(
            "edges",
            bool,
            True,
            "join neighbouring cells; without, each is labelled alone",
            is_fixed=True,
        ),
        Option(
            "site_features",
            str,
            "auto",
            "raw takes the input's numbers, photo a filter bank; auto is photo for images",
            choices=("auto", "raw", "photo"),
            is_fixed=True,
        ),
        Option(
            "decode",
            str,
            "marginals",
            "predict each cell's likeliest label, or the best joint labelling",
            choices=("marginals", "joint"),
            suits_learner=True,
        ),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self._labels, self._recipe = state["labels"], state["recipe"]
        self._limits = Limits(**state["limits"])
        site_features, edge_features = features.feature_counts(self._recipe)
        labels = len(self._labels)
        self._sites_end = site_features * labels
        self._edges_end = self._sites_end + edge_features * labels
        self.weight_count = self._edges_end + 2 * labels**2

    @classmethod
    def read(cls, path: str, settings: Settings) -> Grids:
        return open_grids(path, settings.get("format")).read()

    @classmethod
    def dense_features(cls, data: Grids, settings: Settings) -> Array:
        recipe = encoding.choose_recipe(data, {**settings, "kept_features": None})
        return encoding.unscaled_examples(data, recipe)["sites"][:, :-1]

    @classmethod
    def build(cls, data: Grids, settings: Settings) -> tuple[Self, Examples]:
        recipe = encoding.choose_recipe(data, settings)
        gold, labels = encoding.gold_sites(data, recipe), encoding.label_values(data)
        examples = encoding.unscaled_examples(data, recipe)
        recipe = features.with_scaling(recipe, examples)
        encoding.scale_examples(data, examples, recipe)
        examples["gold"] = np.searchsorted(labels, gold).astype(np.int32)
        state = {"labels": labels, "recipe": recipe, "limits": LIMITS, "search": SEARCH_SWEEPS}
        return cls(state | {key: settings[key] for key in ("objective", "decode")}), examples

    def grow(self, weights: Array, data: Grids, settings: Settings) -> tuple[Self, Examples, Array]:
        """The features and their scaling stay. Labels may be added."""
        recipe, examples = self.state["recipe"], self.encode(data)
        gold, labels = (
            encoding.gold_sites(data, recipe),
            np.union1d(self._labels, encoding.label_values(data)),
        )
        if len(labels) > encoding.MAX_LABELS:
            cause = f"it brings the labels to {len(labels)}, and the limit is {encoding.MAX_LABELS}"
            raise bad_file(data.path, cause, "Number the labels as in the model's data")
        examples["gold"] = np.searchsorted(labels, gold).astype(np.int32)
        renewed = {key: settings[key] for key in ("objective", "decode")}
        grown = type(self)(self.state | renewed | {"labels": labels})

        start = np.zeros(grown.weight_count, np.float32)
        kept, counts = (
            np.flatnonzero(np.isin(labels, self.state["labels"])),
            features.feature_counts(recipe),
        )
        rows, pairs = np.split(start.reshape(-1, len(labels)), [sum(counts)])
        old_rows, old_pairs = np.split(weights.reshape(-1, len(kept)), [sum(counts)])
        rows[:, kept] = old_rows
        pairs[np.concatenate([kept, len(labels) + kept])[:, None], kept] = old_pairs
        return grown, examples, start

    @classmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Grids:
        return _grids_of(name, inputs, required(name, answers))

    def batch_of(self, name: str, inputs: list[Any]) -> Batch:
        return Batch(_grids_of(name, inputs, [])) if inputs else Batch(None, [0])

    def made_up_examples(self) -> list[Any]:
        return []

    def to_lists(self, batch: Batch, predicted: Array) -> list[Any]:
        return list(self.render(batch.dataset, predicted).values())

    def encode(self, data: Grids) -> Examples:
        examples = encoding.unscaled_examples(data, self._recipe)
        encoding.scale_examples(data, examples, self._recipe)
        return examples

    def describe(self) -> str:
        recipe = self._recipe
        sites, edges = features.feature_counts(recipe)
        side = recipe["cell"]
        cells = f" for cells of {side} x {side} pixels" if side > 1 else ""
        joins = counted(edges, "edge feature") if recipe["has_edges"] else "no edges"
        inputs = counted(sites - 1, f"{recipe['kind']} site feature")
        return f"{len(self._labels)} labels{cells} from {inputs} and {joins}"

    def label_names(self) -> list[str]:
        return list(map(str, self._labels.tolist()))

    def scratch_bytes(self, examples: Examples) -> int:
        return 300 * len(self._labels) * longest_example(examples)

    @_quietly
    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        for _, span, grid in self._grids(examples, ids):
            scores = self._scores(examples, span, [weights])
            if self.state["decode"] == "joint":
                out[span, 0] = best_labelling(scores, grid, self.state["search"])
            else:
                out[span, 0] = propagate_beliefs(scores, grid, self._limits)[1].nodes[0].argmax(1)

    def score(self, data: Grids, predicted: Array) -> dict[str, float]:
        gold = encoding.gold_sites(data, self._recipe)
        return site_scores(gold, self._labels[predicted[:, 0]])

    def open_input(self, path: str, settings: Settings) -> Source:
        return open_grids(path, settings.get("format"), self._recipe["channels"])

    def render(self, data: Grids, predicted: Array) -> dict[str, Array]:
        labels, first, rendered = self._labels[predicted[:, 0]], 0, {}
        for picture, pixels in zip(data.pictures, data.pixels(), strict=True):
            rows, columns = features.grid_shape(pixels, self._recipe)
            rendered[picture.name] = labels[first : first + rows * columns].reshape(rows, columns)
            first += rows * columns
        return rendered

    @_quietly
    def gradients(
        self,
        examples: Examples,
        ids: Array,
        weights: Array,
        scale: float,
        direction: Array | None,
        records: Records,
    ) -> None:
        vectors = [np.float32(scale) * weights, *([] if direction is None else [direction])]
        for example, loss, channels in self._losses(examples, ids, vectors):
            records.buffer, start = add_record(
                records.buffer, example, loss, 1, self.weight_count, len(channels), 0
            )
            record_indices(records.buffer, start)[0] = 0
            for channel, values in enumerate(channels):
                record_values(records.buffer, start, channel)[:] = values

    @_quietly
    def add_gradient(self, examples: Examples, ids: Array, weights: Array, total: Array) -> float:
        summed_loss = 0.0
        for _, loss, channels in self._losses(examples, ids, [weights]):
            summed_loss += loss
            total += channels[0]
        return summed_loss

    @_quietly
    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        """One candidate a grid, whatever `k_best`, with the Hamming loss added to its score.

        The search is approximate, but only a true violation is kept, so updates stay valid.
        """
        for example, span, grid in self._grids(examples, ids):
            gold = examples["gold"][span]
            scores = self._scores(examples, span, [weights])
            counts = count_parts(gold, len(self._labels), grid)
            scores.nodes[0] -= counts.nodes[0]
            rival = best_labelling(scores, grid, self.state["search"])
            counts.subtract(count_parts(rival, len(self._labels), grid))
            values = self._onto_weights(examples, span, counts)[0]
            indices = np.arange(self.weight_count, dtype=np.int32)
            loss = float(np.count_nonzero(rival != gold))
            records.buffer = add_constraint(
                records.buffer, example, loss, indices, values, weights, True
            )

    def _grids(self, examples: Examples, ids: Array) -> Iterator[tuple[int, slice, Grid]]:
        for example in ids.tolist():
            span = slice(*examples["offsets"][example : example + 2])
            rows, columns = examples["shapes"][example].tolist()
            yield example, span, make_grid(rows, columns, self._recipe["has_edges"])

    def _losses(
        self, examples: Examples, ids: Array, vectors: list[Array]
    ) -> Iterator[tuple[int, float, list[Array]]]:
        """Each example's loss and gradient at vectors[0], and its Hessian times vectors[1]."""
        if ANCHOR in examples:
            vectors = [vectors[0] + examples[ANCHOR], *vectors[1:]]
        loss_of = OBJECTIVES[self.state["objective"]]
        for example, span, grid in self._grids(examples, ids):
            scores = self._scores(examples, span, vectors)
            loss, slopes = loss_of(scores, examples["gold"][span], grid, self._limits)
            yield example, loss, self._onto_weights(examples, span, slopes)

    def _scores(self, examples: Examples, span: slice, vectors: list[Array]) -> Parts:
        """A channel for each weight vector."""
        sites, edges, labels = *_matrices(examples, span), len(self._labels)
        of_sites, of_edges, pairs = np.split(
            np.stack(vectors), [self._sites_end, self._edges_end], axis=1
        )
        nodes = sites @ of_sites.reshape(len(vectors), sites.shape[1], labels)
        agreements = edges @ of_edges.reshape(len(vectors), edges.shape[1], labels)
        return Parts(
            nodes.astype(float),
            agreements.astype(float).reshape(len(vectors), -1, 2, labels),
            pairs.astype(float).reshape(-1, 2, labels, labels),
        )

    def _onto_weights(self, examples: Examples, span: slice, parts: Parts) -> list[Array]:
        """The transpose of `_scores`: float32 [weight_count] for each channel."""
        sites, edges = _matrices(examples, span)
        channels = []
        for nodes, agreements, pairs in zip(*(p.astype(np.float32) for p in parts), strict=True):
            sums = sites.T @ nodes, edges.T @ agreements.reshape(len(edges), -1), pairs
            channels.append(np.concatenate(sums, axis=None))
        return channels


def _matrices(examples: Examples, span: slice) -> tuple[Array, Array]:
    """One grid's features: [sites, n] and [2 * sites, m]."""
    sites, edges = examples["sites"][span], examples["edges"][span]
    return sites, edges.reshape(2 * len(sites), edges.shape[2])


def _grids_of(name: str, inputs: list[Any], answers: list[Any]) -> Grids:
    arrays = {
        f"{key}_{number}": as_array(f"{name}[{number}]", grid)
        for key, grids in (("X", inputs), ("y", answers))
        for number, grid in enumerate(grids)
    }
    grids = ArraySource(name, arrays=arrays).read()
    if len(grids) != len(inputs):
        remedy = "Give each as X [height, width, features] and y [height, width]"
        raise bad_file(name, "a grid has too many axes", remedy)
    return grids
