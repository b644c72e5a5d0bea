"""Features from word vectors and lexicons."""
