"""Validating and testing a run, and writing its results."""
