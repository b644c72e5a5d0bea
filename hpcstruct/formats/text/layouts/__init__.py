"""One reader for each layout of sentences in a file."""
