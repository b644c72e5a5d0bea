"""Strategies in which ranks update the weights without waiting for each other."""
