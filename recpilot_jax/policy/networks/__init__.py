"""The `Network` interface and the built-in networks. Only this folder tells networks apart."""
