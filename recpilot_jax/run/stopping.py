"""SIGTERM, by which clouds and schedulers give notice of pre-emption."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

STOPPED = 128 + signal.SIGTERM
"""The exit status of a run that is to be resumed."""


class StopNotice:
    def __init__(self) -> None:
        self.given = False
        self._polls = itertools.count()

    def poll(self) -> bool:
        """Checks for a stop, once a step. Whichever host was told, all learn at the same step."""
        if multihost_utils.reached_preemption_sync_point(next(self._polls)):
            self.given = True
        return self.given

    def listening(self) -> contextlib.AbstractContextManager[None]:
        return _on_sigterm(lambda: setattr(self, "given", True))


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Exits at once on SIGTERM, which a container's first process would otherwise ignore."""
    told = False

    def interrupt() -> None:
        nonlocal told
        told = True
        raise KeyboardInterrupt

    try:
        with _on_sigterm(interrupt):
            yield
    except KeyboardInterrupt:
        if not told:
            raise
        raise SystemExit(STOPPED) from None


@contextlib.contextmanager
def _on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Installs a handler for SIGTERM, except in a cluster, where JAX's runtime has the signal."""
    if jax.distributed.is_initialized() or threading.current_thread() != threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
