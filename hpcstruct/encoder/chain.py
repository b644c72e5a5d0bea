"""A chain CRF whose potentials come from layers on an encoder."""

from typing import Any, Self

import numpy as np

from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.decoders.sequences.forward_backward import marginals_of
from hpcstruct.decoders.sequences.viterbi import edge_stride
from hpcstruct.encoder.base import EncodedModel
from hpcstruct.encoder.shapes import HIDDEN, linear, shared_shapes, with_outputs
from hpcstruct.encoder.vectors import sites_of, vector_examples
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.hashing import hash_strings
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.base import SequenceModel, check_kind
from hpcstruct.models.sequences.chain.decoding import SCHEME_OPTIONS, ChainModel, bars_of, scheme_of
from hpcstruct.models.sequences.features.scoring.pruning import pruning_state, shared_parts
from hpcstruct.models.sequences.inputs import TemplateInput
from hpcstruct.models.text import ENCODER_OPTIONS

_MOST_CHAINED = 100
"""More labels than this are independent given the layers, and a word keeps only its best few."""
_SPELLINGS = (
    str.lower,
    *(lambda word, size=size: word.lower()[-size:] for size in (1, 2, 3, 4, 5)),
    lambda word: word.lower()[:3],
    lambda word: f"{word[:1].isupper()} {word.isupper()} {word.isalpha()} {word.isdigit()}",
)


class EncodedChain(EncodedModel, ChainModel):
    """With few labels, or with chunk tags, its layers have `transitions` between the states."""

    name = "chain"
    has_edges = False
    options = (*SequenceModel.options, *SCHEME_OPTIONS, *ENCODER_OPTIONS)

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self._is_chained = "transitions" in self.shapes
        self._bars: Any = bars_of(state["scheme"]["legal"]) if self._is_chained else ()
        self._parts = np.zeros((len(self.states), len(state["parts"])), np.float32)
        owners, parts = pruning_state(self.states, state["parts"], {})["parts_of"]
        self._parts[owners, parts - len(self.states)] = 1

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        state = cls.vector_state(blocks[0], settings)
        data = cls.labelled(blocks, settings)
        labels, scheme, gold = scheme_of(data, settings)
        is_chained = len(scheme["states"]) <= _MOST_CHAINED or scheme["name"] != "none"
        state |= {"input": data.reader.state, "labels": labels, "scheme": scheme}
        model = cls(_laid_out(state, shared_parts(scheme["states"]), is_chained))
        return model, lambda block: model.encode(block) | {"gold": gold(block)}

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        is_refined = self.state["scheme"]["name"] == tag_scheme.REFINED_IO
        data = self.labelled(blocks, {**settings, "input": self.input.state})
        labels, scheme, gold = scheme_of(data, {**settings, "refine_io": is_refined})
        written = {
            state: self.labels[label]
            for state, label in zip(self.states, self._written_as, strict=True)
        }
        written = written | {
            s: labels[n] for s, n in zip(scheme["states"], scheme["written_as"], strict=True)
        }
        labels, states = list(dict.fromkeys([*self.labels, *labels])), list(written)
        name = scheme["name"] if scheme["name"] == self.state["scheme"]["name"] else "none"
        state = {
            "labels": labels,
            "scheme": tag_scheme.make(name, states, list(map(labels.index, written.values()))),
        }
        shapes = with_outputs(self.shapes, "labels", len(states))
        shapes |= {"transitions": [len(states)] * 2} if self._is_chained else {}
        grown = type(self)(self.state | state | {"shapes": shapes})
        moved, kept = (
            np.array(list(map(states.index, scheme["states"])), np.int32),
            np.arange(len(self.states)),
        )
        start = grown.grown_weights(self, weights, blocks[0], {"labels": kept, "transitions": kept})
        return grown, lambda block: grown.encode(block) | {"gold": moved[gold(block)]}, start

    def words(self, data: Corpus) -> Column:
        return self._inputs(data)[0]

    def encode(self, data: Corpus) -> Examples:
        words, *others = self._inputs(data)
        columns = [words.mapped(spelt) for spelt in _SPELLINGS] + others
        atoms = [
            hash_strings([f"{n} {name}" for name in c.names])[c.ids] for n, c in enumerate(columns)
        ]
        examples = {"offsets": data.offsets, "atoms": np.stack(atoms, 1).astype(np.uint32)}
        return examples | vector_examples(self.with_vectors(data))

    def describe(self) -> str:
        read, size = (
            self.input.describe().rpartition(", with ")[0],
            counted(len(self.labels), "label"),
        )
        scheme = tag_scheme.describe(self.state["scheme"])
        return f"{read} ({size}){scheme}, on {self.state['encoder']['name']}"

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        for example in ids.tolist():
            words = slice(*examples["offsets"][example : example + 2])
            out[words, 0] = self.n_best(examples, example, weights, 1)[0][0]

    def lattice(
        self, examples: Examples, example: int, weights: Array, scale: float = 1.0
    ) -> tuple[Array, Array, Array]:
        layers, hidden = self.apply(examples, example, weights)
        with layers.running():
            scores = scale * layers.labels(hidden, self._parts).numpy().astype(np.float64)
        if "allowed" in examples:
            words = slice(*examples["offsets"][example : example + 2])
            scores[~examples["allowed"][words][:, self._written_as]] = -np.inf
        if self._is_chained:
            states = np.broadcast_to(np.arange(len(self.states), dtype=np.int32), scores.shape)
            return states, *self._potentials(scores, scale * layers["transitions"].numpy())
        states = np.argsort(-scores, axis=1, kind="stable")[:, :LANES].astype(np.int32)
        return states, np.take_along_axis(scores, states, 1), np.zeros((1, edge_stride(LANES)))

    def backward(self, layers: Any, hidden: Any, examples: Examples, ids: Array) -> float:
        offsets, count = examples["offsets"], len(self.states)
        gold = examples["gold"][sites_of(offsets, ids)]
        scores = layers.labels(hidden, self._parts)[: len(gold)]
        if not self._is_chained:
            (loss := load("encoder.layers:cross_entropy")(scores, gold)).backward()
            return loss.item()
        # The gradient is the marginals less gold, as in any CRF.
        pairs, cuts = (
            layers["transitions"].detach().numpy(),
            np.cumsum(offsets[ids + 1] - offsets[ids])[:-1],
        )
        loss, at_sites, at_pairs = 0.0, [], np.zeros(count * count, np.float32)
        for own, path in zip(
            np.split(scores.detach().numpy(), cuts), np.split(gold, cuts), strict=True
        ):
            log_z, at_nodes, at_edges = marginals_of(*self._potentials(own, pairs), count)
            sites, steps = np.arange(len(path)), path[:-1] * count + path[1:]
            loss += log_z - own[sites, path].sum() - pairs.flat[steps].sum()
            at_nodes[sites, path] -= 1
            at_sites.append(at_nodes[:, :count].astype(np.float32))
            at_pairs += at_edges[0, : count * count] - np.bincount(steps, minlength=count * count)
        as_tensor = load("encoder.layers:as_tensor")
        scores.backward(as_tensor(np.concatenate(at_sites)))
        layers["transitions"].grad = as_tensor(at_pairs.reshape(count, count))
        return float(loss)

    def _potentials(self, scores: Array, transitions: Array) -> tuple[Array, Array]:
        (anywhere, at_first, at_last), edge_bars = self._bars
        nodes, edges = np.tile(anywhere, (len(scores), 1)), edge_bars[None].copy()
        nodes[:, : len(self.states)] += scores
        nodes[0] += at_first
        nodes[-1] += at_last
        edges[0, : transitions.size] += transitions.reshape(-1)
        return nodes, edges

    def _inputs(self, data: Corpus) -> list[Column]:
        check_kind(self.input, data)
        assert isinstance(self.input, TemplateInput)
        return self.input.columns(data)


def _laid_out(state: Tree, parts: list[str], is_chained: bool) -> Tree:
    count, attributes = (
        len(state["scheme"]["states"]),
        len(_SPELLINGS) + len(state["input"]["inputs"]) - 1,
    )
    shapes = shared_shapes(state["scaling"].shape[1], attributes) | linear("labels", HIDDEN, count)
    shapes |= linear("parts", HIDDEN, len(parts)) if parts else {}
    return state | {
        "parts": parts,
        "shapes": shapes | ({"transitions": [count, count]} if is_chained else {}),
    }
