"""Metrics and baselines, and the one protocol by which the policy and they are tested."""
