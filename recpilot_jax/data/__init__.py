"""From an event log to training batches: sessions, split, vocabulary and stored arrays."""
