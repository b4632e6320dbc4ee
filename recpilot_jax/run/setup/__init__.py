"""Opening a run: its settings, its data, the checks before training, and its first weights."""
