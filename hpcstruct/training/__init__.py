"""The job's settings, and the one loop that owns epochs, dev scoring and checkpoints."""
