"""Readers of word vectors and lexicons."""
