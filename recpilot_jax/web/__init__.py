"""HTTP parts that the two services and their clients share. Nothing here imports JAX."""
