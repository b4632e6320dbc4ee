"""Training: the supervised stage, GRPO, and the loop and checkpoints around them."""
