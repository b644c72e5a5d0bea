"""One structure each: example and weights in; prediction, constraints or gradient out."""

MODELS = {
    "beam-tagger": "models.beam_tagger:BeamTagger",
    "beam-parser": "models.beam_parser:BeamParser",
    "graph-parser": "models.graph_parser:GraphParser",
    "chain": "models.chain:Chain",
    "lattice": "models.lattice:Lattice",
}
