"""Models that give each item of a sequence one label, and what they share."""
