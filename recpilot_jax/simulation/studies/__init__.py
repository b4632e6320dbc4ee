"""Each study takes a `StudyContext` and gives `Findings`."""
