"""The trajectory record: its one definition, and the files that hold records."""
