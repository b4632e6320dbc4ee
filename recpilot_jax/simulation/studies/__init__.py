"""Experiments with simulated shoppers. Each `study` takes a `StudyContext` and gives `Findings`."""
