"""From raw text to a full parse, as a chain of the other models."""
