"""The HTTP service over an exported model, and the client of the report service."""
