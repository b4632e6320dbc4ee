"""Clean-up actions for when a signal ends the process, in which case no `finally` block runs."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_actions: dict[object, Callable[[], object]] = {}
_gate = threading.RLock()
"""Held by blocks that a signal must not interrupt. `clean_up` takes it and never releases it."""
_is_ending = False


class _ThisThread(threading.local):
    depth = 0
    """How many nested `uninterrupted` blocks this thread is in."""


_thread = _ThisThread()


@contextlib.contextmanager
def if_stopped(action: Callable[[], object]) -> Iterator[None]:
    """Registers `action` to run on another thread if a signal ends the process in the block."""
    _actions[key := object()] = action
    try:
        yield
    finally:
        _actions.pop(key, None)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delays the exit on a signal until the block has finished. The block must be short."""
    _thread.depth += 1
    try:
        with _gate:
            yield
    finally:
        _thread.depth -= 1
        if _is_ending:
            halt()


def halt() -> None:
    """Parks this thread until the process exits, once it is outside any `uninterrupted` block."""
    global _is_ending
    _is_ending = True
    if not _thread.depth:
        threading.Event().wait()


def clean_up() -> None:
    """Runs the actions that `if_stopped` registered, newest first. The process must then exit."""
    _thread.depth += 1
    _gate.acquire()
    while _actions:
        with contextlib.suppress(Exception):  # The next command clears what is left behind.
            _actions.popitem()[1]()
