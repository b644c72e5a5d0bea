"""The dependency parsers, and what they share."""
