"""Presents a training run's results, as the page `summary.html` and in the terminal."""
