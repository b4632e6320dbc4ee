"""The rewards that a user adds to a run, and what rewards earn on held-out users."""
