"""Writes shoppers' decision reports from a model's recommendations. Nothing here imports JAX."""
