"""A run: its folder and settings, and the work from a log to a tested export."""
