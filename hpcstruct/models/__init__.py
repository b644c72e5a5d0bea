"""One structure each: example and weights in; prediction, constraints or gradient out."""

MODELS = {
    "beam-tagger": "models.sequences.beam_tagger.model:BeamTagger",
    "beam-parser": "models.trees.beam_parser.model:BeamParser",
    "graph-parser": "models.trees.graph_parser.model:GraphParser",
    "chain": "models.sequences.chain.model:Chain",
    "lattice": "models.lattice.model:Lattice",
    "pipeline": "models.pipeline.model:Pipeline",
}
ENCODED_MODELS = {
    "chain": "encoder.chain:EncodedChain",
    "graph-parser": "encoder.parser:EncodedParser",
}
"""What takes a model's place under --encoder."""
