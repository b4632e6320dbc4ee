"""A lock on a bucket's folder, held as a lease: an object that its holder keeps rewriting.

Each write is conditional on the object's generation, so of two writers only one succeeds. No time
is stored, so hosts' clocks need not agree: each process measures how long it has itself waited.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.process.clean_up import if_stopped
from recpilot_jax.storage import buckets
from recpilot_jax.storage.paths import Location

LOCK = ".lock"
RENEW_SECONDS = 5.0
TRUST_SECONDS = 10.0
"""A process starts no write to a bucket folder whose lock it last renewed longer ago than this."""
TAKEOVER_SECONDS = 30.0
"""Another process may take a lease that has not changed for this long.

The margin over TRUST_SECONDS lets the old holder's last write finish.
"""

_held: list["_Lease"] = []


@contextlib.contextmanager
def leased(folder: epath.Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Locks a bucket's folder for the block, and renews the lease in the background.

    If another process holds the lease and is still renewing it, this raises `BlockingIOError`.
    Finding that out takes some seconds, during which `waiting` is called repeatedly.
    """
    lease, ended = _Lease(folder), threading.Event()
    lease.take(waiting)

    def keep_renewing() -> None:
        while not ended.wait(RENEW_SECONDS):
            # The next write will notice a lost lease.
            with contextlib.suppress(RecPilotError, OSError):
                lease.renew()

    def release() -> None:
        ended.set()
        renewer.join()
        with contextlib.suppress(RecPilotError, OSError):  # A lease that is left behind expires.
            lease.release()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    _held.append(lease)
    with if_stopped(release):
        try:
            yield
        finally:
            _held.remove(lease)
            release()


def require_held(path: Location) -> None:
    """Raises an error if this process has lost its lock on a bucket folder that holds `path`."""
    for lease in list(_held):
        if path.is_relative_to(lease.folder):
            lease.confirm()


class _Lease:
    def __init__(self, folder: epath.Path) -> None:
        self.folder, self._path = folder, str(folder / LOCK)
        self._holder = {
            "id": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": str(os.getpid()),
        }
        self._generation, self._renewed, self._mutex = 0, 0.0, threading.RLock()

    def take(self, waiting: Callable[[], None]) -> None:
        seen = self._stored()[0]
        if seen:
            deadline = time.monotonic() + TAKEOVER_SECONDS
            while (now := self._stored()[0]) == seen and time.monotonic() < deadline:
                waiting()
                time.sleep(RENEW_SECONDS / 5)
            if now not in (seen, 0):
                raise BlockingIOError(self._path)
            seen = now
        if not self._write(seen):
            raise BlockingIOError(self._path)

    def renew(self) -> None:
        with self._mutex:
            self._require_ours(self._write(self._generation))

    def confirm(self) -> None:
        with self._mutex:
            # The clock alone is not enough: it stands still while a machine is suspended.
            self._require_ours(self._stored()[1])
            while time.monotonic() - self._renewed > TRUST_SECONDS:
                self.renew()

    def release(self) -> None:
        generation, ours = self._stored()
        if ours:
            bucket, key, _ = buckets.client().split_path(self._path)
            with buckets.explained(self.folder):
                buckets.client().call(
                    "DELETE", "b/{}/o/{}", bucket, key, ifGenerationMatch=str(generation)
                )

    def _stored(self) -> tuple[int, bool]:
        """Returns the lock object's GCS generation (0 if absent), and whether we hold the lock."""
        try:
            with buckets.explained(self.folder):
                entry = buckets.client().info(self._path)
        except FileNotFoundError:
            return 0, False
        return int(entry["generation"]), entry.get("metadata", {}).get("id") == self._holder["id"]

    def _write(self, replaces: int) -> bool:
        """Writes the lock object if its generation is `replaces`. Returns whether we hold it."""
        from gcsfs.retry import GenerationMismatchError

        sent, text = time.monotonic(), json.dumps(self._holder).encode()
        with buckets.explained(self.folder):
            try:
                entry = buckets.client().pipe_file(
                    self._path, text, metadata=self._holder, if_generation_match=replaces
                )
            except (FileExistsError, GenerationMismatchError):
                # The conflict may be with a write of our own whose response was lost.
                generation, ours = self._stored()
                if ours:
                    self._generation = generation
                return ours
        self._generation, self._renewed = int(entry["generation"]), sent
        return True

    def _require_ours(self, ours: bool) -> None:
        require(ours, f"Another command has taken over {self.folder}, so this one has stopped.")
