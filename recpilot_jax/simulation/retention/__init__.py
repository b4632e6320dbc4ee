"""Fine-tunes a model with GRPO in the simulator, on the reward for a shopper's whole visit."""
