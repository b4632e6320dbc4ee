"""Simulated shoppers, their Gymnasium environment, and experiments (studies) on recommenders."""
