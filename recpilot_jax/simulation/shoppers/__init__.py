"""The simulated shoppers: fitted viewers, a shop's fitted customers, and LLM-played viewers."""
