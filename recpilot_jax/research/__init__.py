"""The research agent: an LLM with tools, which answers a question from the shop's own data."""
