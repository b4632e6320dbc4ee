"""Writes pages of buying advice (reports) from a model's recommendations. It imports no JAX."""
