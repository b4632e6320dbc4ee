"""The training stages of a run, with their batches, logs and progress display."""
