"""The `Network` interface and the built-in networks. No other code is specific to one network."""
