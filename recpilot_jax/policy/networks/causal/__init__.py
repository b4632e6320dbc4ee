"""The default network, whose encoder reads a clickstream in one causal pass."""
