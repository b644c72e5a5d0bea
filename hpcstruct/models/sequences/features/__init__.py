"""From words or named features to rows of weights, for the sequence models."""
