"""What a run tells its user: the summary page, and the same results in the terminal."""
