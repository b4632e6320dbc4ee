"""Loads the custom GRPO rewards of a run, and measures all rewards on held-out users."""
