"""Sets up a training run: its settings, its data, checks before training, and initial weights."""
