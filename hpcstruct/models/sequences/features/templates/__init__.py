"""The languages of feature templates, and applying them to sentences."""
