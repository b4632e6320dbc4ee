"""A run's supervised training and GRPO, with their batches, metric logs and progress display."""
