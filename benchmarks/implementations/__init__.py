"""The implementations that are timed: ours, and the same work as each peer's users write it.

Each function here that takes a `Workload` returns a `Call`.
"""

from collections.abc import Callable

Call = Callable[[], int]
"""A call does the work once, waits for it to end, and returns the number of tokens covered."""
