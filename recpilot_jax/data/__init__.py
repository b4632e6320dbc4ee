"""From an event log to batches: sessions, split, vocabulary, store and examples."""
