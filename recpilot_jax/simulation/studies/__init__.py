"""The studies. Each module's `study` takes a `StudyContext` and returns `Findings`."""
