"""The policy that ranks items and generates sessions: its networks, grammar and sampler."""
