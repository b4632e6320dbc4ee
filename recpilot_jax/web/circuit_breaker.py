"""A circuit breaker, which lets a client fail at once while its server is known to be down."""

import math
import time
from collections.abc import Callable


class CircuitBreaker:
    """Refuses calls to a server after `threshold` failures in a row, for a pause set by the last.

    When that pause is over, calls go through again. One more failure then reopens the breaker,
    until a success resets the count. It is meant for one event loop, and takes no lock.
    """

    def __init__(self, threshold: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._threshold, self._clock = threshold, clock
        self._failures, self._retry_at = 0, -math.inf
        self.cause = ""
        """The message of the latest failure, for the calls that are refused because of it."""

    @property
    def is_open(self) -> bool:
        """Whether a call should be refused without trying the server."""
        return self._failures >= self._threshold and self._clock() < self._retry_at

    def record_failure(self, cause: str, pause_seconds: float) -> None:
        self._failures += 1
        self.cause, self._retry_at = cause, self._clock() + pause_seconds

    def record_success(self) -> None:
        self._failures = 0
