"""Metrics, baselines, and the test protocol that scores the policy and the baselines alike."""
