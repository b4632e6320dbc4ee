"""Timing of a run's phases, such as preparing the data, compiling and validating."""

import collections
import time
from collections.abc import Callable

PHASES = {
    "prepare": "preparing the data",
    "start": "computing the initial embeddings",
    "kernels": "checking the kernels",
    "compile": "compiling",
    "sl": "taking supervised steps",
    "grpo": "taking GRPO steps",
    "validate": "validating",
    "save": "saving checkpoints",
    "export": "exporting",
    "test": "testing the policy",
    "baselines": "tuning and testing the baselines",
    "refit": "refitting",
}
LONGEST_SILENCE = 20
"""After this many seconds with no output, a status line says which phase is running."""


class Stopwatch:
    """Adds up the seconds of each phase of a run. A phase lasts until the next one begins."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._totals = clock, collections.defaultdict[str, float](float)
        self._phase, self._since = "prepare", clock()
        self._began = self._last_output = self._since
        self._charged_to, self._pass = "", (0, 0, 0.0)

    def begin(self, phase: str) -> None:
        now = self._clock()
        self._totals[self._charged_to or self._phase] += now - self._since
        self._phase, self._since = phase, now

    def count_the_rest_as(self, phase: str) -> None:
        """Adds all further time to the total of `phase`, whichever phases begin later."""
        self.begin("start")
        self._charged_to = phase

    def seconds(self) -> dict[str, float]:
        """Returns the seconds spent so far in each phase, keyed by the phase's description."""
        self.begin(self._phase)
        return {label: self._totals[name] for name, label in PHASES.items() if name in self._totals}

    def note_users(self, done: int, users: int) -> None:
        """Records how many of its users a pass of ranking or sampling has done, from 0 up."""
        self._pass = done, users, self._pass[2] if done else self._clock()

    def note_output(self) -> None:
        """Records that something has just been shown to the user."""
        self._last_output = self._clock()

    def status_if_silent(self) -> str | None:
        """Returns a line that names the current phase, if nothing has been shown for a while."""
        if (now := self._clock()) - self._last_output < LONGEST_SILENCE:
            return None
        self.note_output()
        status = f"Still {PHASES[self._phase]}, {now - self._began:.0f} s after the start."
        done, users, since = self._pass
        if 0 < done < users:
            left = (now - since) * (users - done) / done
            status += f" This pass has done {done:,} of {users:,} users, with {left:.0f} s left."
        return status
