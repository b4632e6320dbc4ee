"""Trains GRPO at several weights of one reward, and compares it with re-ranking for that reward."""
