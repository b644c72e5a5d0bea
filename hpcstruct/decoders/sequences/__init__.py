"""Decoders of label sequences: exact ones for chains, and beam search."""
