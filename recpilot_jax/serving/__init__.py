"""The HTTP service over an exported model, and the client that hands its records on."""
