"""The best dependency trees, from the scores of their parts."""
