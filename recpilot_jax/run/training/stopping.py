"""Saving and stopping on SIGTERM, which clouds and schedulers send before pre-emption.

SIGHUP is treated alike, since systemd sends it straight after SIGTERM at a shutdown.
"""

import contextlib
import itertools
import signal
from collections.abc import Iterator

import jax
from jax.experimental import multihost_utils

from recpilot_jax.process.signals import instead_of_ending

STOPPED = 128 + signal.SIGTERM
"""The exit status of a run that saved a checkpoint on SIGTERM, and can be resumed."""


class StopNotice:
    """Records in `given` whether a signal has asked training to save a checkpoint and stop."""

    def __init__(self) -> None:
        self.given = False
        self._polls = itertools.count()

    def poll(self) -> bool:
        """Returns whether to stop. Call it at each step, and all hosts stop at the same step."""
        if multihost_utils.reached_preemption_sync_point(next(self._polls)):
            self.given = True
        return self.given

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Catches SIGTERM and SIGHUP in a `with` block. In a cluster, JAX catches SIGTERM."""
        with contextlib.ExitStack() as held:
            if not jax.distributed.is_initialized():
                for number in (signal.SIGTERM, signal.SIGHUP):
                    held.enter_context(instead_of_ending(number, self._give))
            yield

    def _give(self) -> None:
        self.given = True


def hang_up_as_sigterm() -> contextlib.AbstractContextManager[None]:
    """Turns SIGHUP into SIGTERM, the only signal that JAX's runtime takes for pre-emption."""
    return instead_of_ending(signal.SIGHUP, lambda: signal.raise_signal(signal.SIGTERM))
