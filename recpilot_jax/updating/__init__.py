"""The daily update, which adds the newest events of a log to an exported model."""
