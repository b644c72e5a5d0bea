"""The chunks that a sequence of tags marks, and their probabilities under a chain."""

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.scoring.labels import find_chunks


def chunks_of(tags: Column) -> list[Tree]:
    """One sentence's chunks, as the scorer reads them. The words are word_start:word_end."""
    ends, _ = find_chunks(tags, np.array([0, len(tags.ids)]), {})
    return [
        {"type": tags.names[tags.ids[first]][2:], "word_start": first, "word_end": int(ends[first])}
        for first in np.flatnonzero(ends).tolist()
    ]


def continuations(tags: list[str]) -> Array:
    """Bool [tags, tags]: whether a word with the second tag goes on with the first one's chunk."""
    pairs = Column(np.indices((len(tags), len(tags))).reshape(2, -1).T.ravel(), tags)
    ends, _ = find_chunks(pairs, np.arange(0, len(pairs.ids) + 1, 2), {})
    return (ends[::2] == np.arange(2, len(pairs.ids) + 1, 2)).reshape(len(tags), len(tags))


def chunk_probability(
    chunk: Tree, tags: list[str], goes_on: Array, at_nodes: Array, at_edges: Array
) -> float:
    """The total probability of the tag sequences that mark exactly this chunk.

    `at_nodes` [n, L] has each tag's marginal, and `at_edges` [n, L, L] that of each pair that ends
    at a site. A chain is Markov, so p(y[t + 1] | y[t]) follows from those. O(words * L^2).
    """
    first, end = chunk["word_start"], chunk["word_end"]
    mass = (at_edges[first] * ~goes_on).sum(axis=0) if first else at_nodes[0]
    mass = mass * [tag != "O" and tag[2:] == chunk["type"] for tag in tags]
    for site in range(first + 1, min(end + 1, len(at_nodes))):
        shares = np.divide(mass, at_nodes[site - 1], np.zeros(len(tags)), where=mass > 0)
        mass = shares @ (at_edges[site] * (goes_on if site < end else ~goes_on))
    return min(float(mass.sum()), 1.0)
