"""The search for gin settings on validation, with Optuna."""
