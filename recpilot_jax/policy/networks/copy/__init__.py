"""The `copy` network, whose encoder reads count features of each distinct item in a history."""
