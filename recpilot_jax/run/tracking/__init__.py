"""Sending a run's settings, metrics and results to Weights & Biases or MLflow."""
