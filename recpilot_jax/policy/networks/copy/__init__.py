"""The copy network, whose encoder reads a summary of each item in a history."""
