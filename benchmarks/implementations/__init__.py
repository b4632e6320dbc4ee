"""What is timed: ours, and the same work as each peer's users would write it.

Each function here that takes a `Workload` returns a `Call`.
"""

from collections.abc import Callable

Call = Callable[[], int]
"""Does the work once, waits for its end, and returns the number of tokens it covered."""
