"""Training a structure that the user's own program defines."""
