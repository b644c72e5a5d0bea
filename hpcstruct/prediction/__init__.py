"""Applying a trained model to data, on one rank or many."""
