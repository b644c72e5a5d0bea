"""Templates and hashing, as compiled functions on plain arrays."""
