"""The shift-reduce parser, decoded by beam search with dynamic programming."""
