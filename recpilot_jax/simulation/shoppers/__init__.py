"""Simulated users: viewers (fitted to a log, or played by an LLM) and a shop's customers."""
