"""The trigram tagger, decoded by beam search."""
