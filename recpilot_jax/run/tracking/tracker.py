"""Feeds experiment trackers from threads, so that one which fails or hangs never stops a run."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from flax import traverse_util

from recpilot_jax.errors import require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.run.tracking.clients import CLIENTS, Client, Numbers
from recpilot_jax.storage.files import read_manifest, write_json
from recpilot_jax.storage.paths import Location

VERSION = 1
LAST_WAIT = 30.0
"""A command waits this many seconds at its end for a tracker to catch up."""
RESULTS = "test", "leads", "validation", "trajectories", "throughput"
"""The parts of `results.json` whose numbers are sent. None holds a user's or an item's id."""


def require_trackers(names: Sequence[str]) -> tuple[str, ...]:
    """Refuses an unknown tracker, or one whose client is not installed."""
    usage = f"A tracker is {' or '.join(CLIENTS)}"
    require(isinstance(names, list | tuple), f"{usage}, in a list, not {names!r:.80}.")
    for name in names:
        require(name in tuple(CLIENTS), f"{usage}, not {name!r:.80}.")
        import_extra(name, name)
    return tuple(dict.fromkeys(names))


class Tracker:
    """Sends a run's figures to one tracker. A resumed run goes on in the tracker's same run."""

    def __init__(self, name: str, folder: Location, settings: Mapping[str, Any]) -> None:
        self._name, self._record = name, folder / f"{name}.json"
        self._calls = queue.SimpleQueue[Callable[[Client], None] | None]()
        self._has_warned, self.is_new = False, not self._record.exists()
        self._thread = threading.Thread(target=self._send, args=(settings,), daemon=True)
        self._thread.start()

    def log(self, step: int, metrics: Numbers) -> None:
        self._calls.put(lambda client: client.log(step, metrics))

    def conclude(self, results: Mapping[str, Any]) -> None:
        """Sends the numbers of `results.json`, under names such as `results/test/sl/ndcg@10`."""
        parts = {"results": {name: results[name] for name in RESULTS if name in results}}
        flat = traverse_util.flatten_dict(parts, sep="/")
        numbers = {name: x for name, x in flat.items() if isinstance(x, int | float)}
        self._calls.put(lambda client: client.conclude(numbers))

    def end(self, has_finished: bool) -> None:
        self._calls.put(lambda client: client.end(has_finished))
        self._calls.put(None)
        self._thread.join(LAST_WAIT)
        if self._thread.is_alive():
            self._warn(f"it did not answer within {LAST_WAIT:.0f} s of the run's end")

    def _send(self, settings: Mapping[str, Any]) -> None:
        with self._warning():
            record, earlier = self._record, None
            if not self.is_new:
                earlier = read_manifest(record, VERSION, "a tracked run")["id"]
            client = CLIENTS[self._name](record.parent.name, earlier, settings)
            write_json(record, {"version": VERSION, "id": client.id})
            for call in iter(self._calls.get, None):
                with self._warning():
                    call(client)

    @contextlib.contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The clients share no error class.
            self._warn(f"{type(error).__name__}: {error}")

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            message = "%s has missed some of this run (%.300s). The run folder has everything."
            logging.getLogger(__name__).warning(message, self._name, cause)
        self._has_warned = True


@contextlib.contextmanager
def tracking(
    names: Sequence[str], folder: Location, settings: Mapping[str, Any]
) -> Iterator[tuple[Tracker, ...]]:
    """Opens the named trackers for a block, and tells them whether it ran to its end."""
    trackers, has_finished = tuple(Tracker(name, folder, settings) for name in names), False
    try:
        yield trackers
        has_finished = True
    finally:
        for tracker in trackers:
            tracker.end(has_finished)
