"""Sentences in text files: CoNLL-U, columns, CRFsuite data and plain text."""
