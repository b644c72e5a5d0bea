"""Why a chain chose a label: the features that separate its path from the best rival's."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array, Examples
from hpcstruct.formats.text.sentences.corpus import quoted
from hpcstruct.models.sequences.chain.linear import LinearChain
from hpcstruct.models.sequences.features.vocabulary.pairs import Sites
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.linear import sites_of


@dataclass(frozen=True)
class Reason:
    """A feature of one word (from 1), and how much more it gives `chosen` than `rival`."""

    word: int
    feature: str
    chosen: str
    rival: str
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """The contributions of the `reasons`, strongest first, add up to the `margin`."""

    labels: list[str]
    rival_labels: list[str]
    margin: float
    reasons: list[Reason]


def explain(
    chain: LinearChain,
    examples: Examples,
    example: int,
    word: int,
    weights: Array,
    against: str | None,
) -> Explanation:
    """The rival is the best path with another label at `word` (from 0), or with `against`."""
    first = int(examples["offsets"][example])
    label_of = [chain.labels[label] for label in chain.state["scheme"]["written_as"]]
    (path,), (score,) = chain.best_states(examples, example, weights, 1)
    chosen = label_of[path[word]]
    if against is not None and (against == chosen or against not in chain.labels):
        others = ", ".join(label for label in chain.labels if label != chosen)
        raise InputError(
            f"--against is {quoted(against)}, but must be a label not chosen: {others}."
        )
    allowed = np.ones((examples["offsets"][-1], len(chain.labels)), bool)
    allowed[first + word] = [
        name == against if against else name != chosen for name in chain.labels
    ]
    rivals, scores = chain.best_states({**examples, "allowed": allowed}, example, weights, 1)
    if not len(rivals):
        raise InputError(
            f"No legal sequence gives this word {against or 'another label'}: no feature decided."
        )

    paths, states = np.array([path, rivals[0]], np.int64), chain.states
    pairs = np.roll(paths, 1, axis=1) * len(states) + paths
    pair_names = [f"{before} > {after}" for before in states for after in states]
    reasons = []
    for kind, outcomes, outcome_names in (("node", paths, states), ("edge", pairs, pair_names)):
        vocabulary: Vocabulary = getattr(chain, f"{kind}s")
        names = getattr(chain.input, f"{kind}_names")(vocabulary.state["origins"])
        for site in np.flatnonzero(outcomes[0] != outcomes[1]).tolist():
            ours, theirs = outcomes[:, site]
            summed = [chain.outcomes_of(n) if kind == "node" else [n] for n in (ours, theirs)]
            for row, value in _features(sites_of(kind, examples), first + site).items():
                own, other = (sum(vocabulary.weight(weights, row, n) for n in s) for s in summed)
                lead = own - other
                sides = outcome_names[ours], outcome_names[theirs]
                reasons += [Reason(site + 1, names[row], *sides, value * lead)] if lead else []
    reasons.sort(key=lambda reason: -abs(reason.contribution))
    labels, rival_labels = ([label_of[state] for state in each] for each in paths)
    return Explanation(labels, rival_labels, float(score - scores[0]), reasons)


def _features(sites: Sites, site: int) -> dict[int, float]:
    """Each row's summed value at a site."""
    values: dict[int, float] = defaultdict(float)
    for entry in range(sites.bounds[2 * site], sites.bounds[2 * site + 2]):
        values[int(sites.rows[entry])] += float(sites.values[entry]) if len(sites.values) else 1.0
    return values
