"""Growing a trained model to hold the labels and features of new data too.

Each function takes (model, weights, data, settings). It returns the grown model, the data as its
training examples, and weights under which every old structure keeps its score.
"""

GROWERS = {
    "beam-tagger": "models.sequences.growth:grow_tagger",
    "chain": "models.sequences.growth:grow_chain",
    "beam-parser": "models.trees.growth:grow_beam_parser",
    "graph-parser": "models.trees.growth:grow_graph_parser",
    "lattice": "models.lattice.growth:grow_lattice",
}
