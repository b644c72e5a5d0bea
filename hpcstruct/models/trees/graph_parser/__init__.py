"""The graph-based parser, which scores every arc and finds the best tree."""
