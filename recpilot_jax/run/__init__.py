"""A training run: its folder and settings, and the work from an event log to a tested model."""
