"""Growing a trained model to hold the labels and features of new data too.

Each function takes (model, weights, data, settings). It returns the grown model, the data as its
training examples, and weights under which every old structure keeps its score.
"""

GROWERS = {
    "beam-tagger": "models.growth.sequences:grow_tagger",
    "chain": "models.growth.sequences:grow_chain",
    "beam-parser": "models.growth.parsers:grow_beam_parser",
    "graph-parser": "models.growth.parsers:grow_graph_parser",
    "lattice": "models.growth.lattices:grow_lattice",
}
