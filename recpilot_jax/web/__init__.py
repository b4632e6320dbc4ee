"""The HTTP code that the recommendation and report services share. Nothing here imports JAX."""
