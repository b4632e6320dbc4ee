"""Prepared data on disk: NumPy arrays that are mapped rather than read, and JSON beside them."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.catalogue import Fields, stored_fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.split import Role
from recpilot_jax.data.staging import staged
from recpilot_jax.data.timeline import Rows, Timeline, run_starts
from recpilot_jax.errors import RecPilotError
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.storage.files import read_json, read_manifest
from recpilot_jax.storage.paths import Location

VERSION = 1
MANIFEST = "dataset.json"
ARRAYS = {
    "step_item": "<i4",
    "step_action": "|i1",
    "step_repeats": "<i4",
    "step_day": "<i4",
    "step_session": "<i4",
    "step_known": "<i8",
    "session_start": "<i8",
    "session_user": "<i4",
    "session_role": "|i1",
    "session_buys": "|b1",
    "user_start": "<i8",
}
CATALOGUE = "catalogue.parquet"
FILES = {MANIFEST, "summary.json", "items.json", "users.json", CATALOGUE} | {
    f"{name}.npy" for name in ARRAYS
}


def _manifest(folder: Location) -> dict[str, Any]:
    return read_manifest(folder / MANIFEST, VERSION, "prepared data")


class Dataset:
    """A prepared folder. Sessions are numbered by user and then by time."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.local = (
            folder
            if isinstance(folder, Path)
            else staged(folder, FILES, lambda source: _manifest(source)["fingerprint"])
        )
        """The folder itself, or this machine's copy of one in a bucket."""
        manifest = _manifest(self.local)
        self.config = DataConfig(**manifest["config"])
        self.format = LogFormat(**manifest["format"])
        self.actions: tuple[str, ...] = tuple(manifest["actions"])
        self.purchase = len(self.actions) - 1
        """The purchase's place among the actions; `tokens.purchase` is its token."""
        self.fingerprint: str = manifest["fingerprint"]
        """A hash of the steps, split and ids, which is the same however the log was saved."""
        self.source: str | None = manifest["source"]
        """A hash of the files' bytes and the settings, which can be checked without preparing."""
        self.made_up: bool = manifest["made_up"]
        self.opens_with_purchase: bool = manifest["opens_with_purchase"]
        self.summary: dict[str, Any] = read_json(self.local / "summary.json")
        self.tokens = Tokens(self.summary["items"], len(self.actions))
        self.timeline = Timeline(*(self._array(f"step_{name}") for name in Timeline._fields))
        self.user, self.role = self._array("session_user"), self._array("session_role")
        self.buys = self._array("session_buys")
        """Whether a session buys an item of the vocabulary."""
        self._start, self._user_start = self._array("session_start"), self._array("user_start")

    @functools.cached_property
    def item_ids(self) -> list[str]:
        """The ids of the vocabulary's items, and after them those of the rare items."""
        return read_json(self.local / "items.json")

    @functools.cached_property
    def user_ids(self) -> list[str]:
        return read_json(self.local / "users.json")

    def catalogue(self) -> Fields:
        """Reads the catalogue, which is empty if none was given."""
        return stored_fields(self.local / CATALOGUE)

    def by_fold(self, sessions: Rows, folds: int) -> list[Rows]:
        """Deals sessions into folds, with all of a user's in one."""
        return [sessions[self.user[sessions] % folds == fold] for fold in range(folds)]

    def sessions(self, role: Role) -> Rows:
        return np.flatnonzero(self.role == role)

    def training_sessions(self, *, browsing: bool) -> Rows:
        """Returns the training sessions that buy a known item, or with `browsing` that hold one."""
        sessions = self.sessions(Role.TRAIN)
        if not browsing:
            return sessions[self.buys[sessions]]
        first, stop = self.timeline.known_span(*self.span(sessions))
        return sessions[stop > first]

    def span(self, sessions: Rows) -> tuple[Rows, Rows]:
        return self._start[sessions], self._start[sessions + 1]

    def truth_span(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns the steps whose purchases are the truth for each held-out session.

        They are the session's own, or under a log's own split all of the user's in that part.
        """
        if not self.format.split:
            return self.span(sessions)
        edges = np.flatnonzero(np.append((self.role != Role.CONTEXT) | run_starts(self.user), True))
        return self._start[sessions], self._start[edges[np.searchsorted(edges, sessions, "right")]]

    def history_span(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns the span of all of the user's steps before each session."""
        return self._user_start[self.user[sessions]], self._start[sessions]

    def _array(self, name: str) -> np.ndarray:
        path = self.local / f"{name}.npy"
        try:
            return np.asarray(np.load(path, mmap_mode="r"))
        except (ValueError, EOFError) as error:
            raise RecPilotError(f"{path} is damaged. Prepare the log again.") from error
