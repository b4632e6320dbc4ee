"""A prepared dataset on disk: memory-mapped NumPy arrays, with JSON files for the rest."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.clickstream import NO_HOUR, Clickstream
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.item_vectors import INDEX, VECTOR_FILES, ItemVectors, stored_vectors
from recpilot_jax.data.reading.aliases import Aliases
from recpilot_jax.data.reading.catalogue import Fields, stored_fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.split import Role, by_column, by_time
from recpilot_jax.data.timeline import Rows, Timeline, run_starts, spread
from recpilot_jax.errors import RecPilotError
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.storage import migrations
from recpilot_jax.storage.bucket_folders import staged
from recpilot_jax.storage.files import read_json, read_manifest
from recpilot_jax.storage.paths import Location, locate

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
CLICKSTREAM_ARRAYS = {
    "click_item": "<i4",
    "click_action": "|i1",
    "click_repeats": "<i4",
    "click_day": "<i4",
    "click_session": "<i4",
    "click_hour": "|i1",
    "click_features": "<f4",
    "session_first_click": "<i8",
}
"""The dtypes of the arrays of events in true order, which the first release did not store."""
STEPS_IN_A_PART = 2**22
LATEST_SHARE = 0.15
"""The share of the training sessions that `with_latest_held_out` takes, in a split by time."""
CATALOGUE, ALIASES = "catalogue.parquet", "aliases.json"
FILES = {
    MANIFEST,
    "summary.json",
    "items.json",
    "users.json",
    CATALOGUE,
    ALIASES,
    *VECTOR_FILES,
} | {f"{name}.npy" for name in ARRAYS | CLICKSTREAM_ARRAYS}


def _manifest(folder: Location) -> dict[str, Any]:
    return read_manifest(folder / MANIFEST, VERSION, "prepared data")


class Dataset:
    """A prepared log, opened from its folder. Sessions are numbered by user and then by time.

    `timeline` holds all users' events. A span is a pair of arrays that give, for each session, a
    start and an end index in `timeline`.
    """

    def __init__(self, folder: Location | str) -> None:
        self.folder = folder = locate(folder) if isinstance(folder, str) else folder
        self.local = (
            folder
            if isinstance(folder, Path)
            else staged(folder, FILES, lambda source: _manifest(source)["fingerprint"])
        )
        """The dataset's folder on a local disk: a cached copy, if the dataset is in a bucket."""
        manifest = _manifest(self.local)
        self.config = DataConfig(**migrations.data_config(manifest["config"]))
        self.format = LogFormat(**migrations.log_format(manifest["format"]))
        self.actions: tuple[str, ...] = tuple(manifest["actions"])
        self.purchase = len(self.actions) - 1
        """The index of the purchase action. Its token is `tokens.purchase`."""
        self.fingerprint: str = manifest["fingerprint"]
        """A hash of the dataset's events, split and ids, whatever the log's file format was."""
        self.source: str | None = manifest["source"]
        """A hash of the raw log and the data settings, to detect a change without parsing it."""
        self.made_up: bool = manifest["made_up"]
        self.opens_with_purchase: bool = manifest["opens_with_purchase"]
        self.summary: dict[str, Any] = read_json(self.local / "summary.json")
        self.tokens = Tokens(self.summary["items"], len(self.actions))
        self.timeline = Timeline(*(self._array(f"step_{name}") for name in Timeline._fields))
        self.user, self.role = self._array("session_user"), self._array("session_role")
        self.buys = self._array("session_buys")
        """Whether each session buys an item that is in the vocabulary."""
        self._start, self._user_start = self._array("session_start"), self._array("user_start")
        self.clickstream, self._first_click = self._clickstream()
        self.in_session = False
        """Whether a session's own events before its first purchase count as its history."""
        self._history_end = self._start
        if self.config.in_session:
            vars(self).update(vars(self.before_checkout()), opens_with_purchase=True)

    def _clickstream(self) -> tuple[Clickstream, Rows]:
        """Returns all events in true time order, and the index of each session's first event."""
        if not (self.local / "session_first_click.npy").exists():
            return Clickstream._make(migrations.clickstream(self.timeline, NO_HOUR)), self._start
        *columns, features = (self._array(f"click_{name}") for name in Clickstream._fields)
        features = features.reshape(len(columns[0]), len(self.format.features))
        return Clickstream._make([*columns, features]), self._array("session_first_click")

    def in_order(self) -> "Dataset":
        """Returns a view of the dataset whose `timeline` has all events in true time order."""
        return self if self._start is self._first_click else self._in_order

    @functools.cached_property
    def _in_order(self) -> "Dataset":
        view, stream = copy.copy(self), self.clickstream
        known = np.flatnonzero(stream.item < self.tokens.num_items)
        view.timeline = Timeline._make([*stream[:5], known])
        view._start = view._history_end = self._first_click
        users = np.arange(len(self._user_start), dtype=self.user.dtype)  # An erased one is empty.
        view._user_start = self._first_click[np.searchsorted(self.user, users)]
        return view

    def before_checkout(self) -> "Dataset":
        """Returns a dataset view where a session's events before its first purchase are history."""
        if self.in_session:
            return self
        return self._cut_at_a_purchase(lambda purchases: 0)

    def in_progress(self) -> "Dataset":
        """Returns a dataset view where a session's events before any one purchase are history."""
        return self._cut_at_a_purchase(np.random.default_rng(self.config.seed).integers)

    def _cut_at_a_purchase(self, choose: Callable[[Rows], Rows | int]) -> "Dataset":
        """Ends each session's history at the purchase that `choose` picks, given their numbers."""
        view = copy.copy(self.in_order())
        purchases = np.append(
            np.flatnonzero(view.timeline.action == self.purchase), view._start[-1]
        )
        edges = np.searchsorted(purchases, view._start)
        cuts = purchases[edges[:-1] + choose(np.maximum(np.diff(edges), 1))]
        view.in_session = True
        view._history_end = np.where(np.diff(edges), cuts, view._start[:-1])
        return view

    def with_latest_held_out(self) -> "Dataset":
        """Returns a dataset view whose validation set is the latest part of the training sessions.

        The cut is in time if the dataset's is, and otherwise before each user's last purchases.
        """
        view, is_trained = copy.copy(self), self.role == Role.TRAIN
        vars(view).pop("_in_order", None)
        first, last = self.timeline.day[self._start[:-1]], self.timeline.day[self._start[1:] - 1]
        cut = int(np.quantile(first[is_trained], 1 - LATEST_SHARE))
        if self.config.split == "time" and (last[is_trained] < cut).any():
            role = by_time(self.user, self.buys & is_trained, (first, last), (cut, last.max() + 1))
        else:
            part = np.where(is_trained, Role.TRAIN, Role.TEST)
            role = by_column(self.user, self.buys, part, has_validation=False)
        view.role = np.where(is_trained, role, Role.TEST).astype(np.int8)
        return view

    def with_everything(self) -> "Dataset":
        """Returns a dataset view with all sessions in training, and a vocabulary grown to match."""
        view, timeline, known = copy.copy(self), self.timeline, self.tokens.num_items
        vars(view).pop("_in_order", None)
        events = np.bincount(timeline.item, timeline.repeats, len(self.item_ids))
        is_known = (events >= self.config.min_item_events) | (np.arange(len(events)) < known)
        order = np.argsort(~is_known, kind="stable")
        numbers = np.argsort(order).astype(np.int32)
        has_token, item = is_known[timeline.item], numbers[timeline.item]
        view.item_ids = [self.item_ids[number] for number in order.tolist()]
        view.tokens = dataclasses.replace(self.tokens, num_items=int(is_known.sum()))
        view.timeline = timeline._replace(item=item, known=np.flatnonzero(has_token))
        view.clickstream = self.clickstream._replace(item=numbers[self.clickstream.item])
        bought = timeline.action == self.purchase
        view.buys = np.logical_or.reduceat(has_token & bought, self._start[:-1])
        opening = view.timeline.known[run_starts(timeline.session[has_token])]
        view.opens_with_purchase = self.opens_with_purchase or bool(
            bought[opening].any() or bought[self._start[:-1]].any()
        )
        view.role = np.full_like(self.role, Role.TRAIN)
        view.config = dataclasses.replace(self.config, holds_out=False)
        return view

    @functools.cached_property
    def item_ids(self) -> list[str]:
        """All item ids: first those in the vocabulary, then those too rare to be in it."""
        return read_json(self.local / "items.json")

    @functools.cached_property
    def user_ids(self) -> list[str]:
        return read_json(self.local / "users.json")

    def catalogue(self) -> Fields:
        """Reads the catalogue, which is empty if none was given."""
        return stored_fields(self.local / CATALOGUE)

    def vectors(self) -> ItemVectors | None:
        """Reads the items' pretrained vectors, or returns None if the catalogue gave none."""
        return stored_vectors(self.local)

    def vectors_digest(self) -> bytes:
        """Hashes the item vectors, their ids and their text model. With none, it is empty."""
        path = self.local / INDEX
        return hashlib.sha256(path.read_bytes()).digest() if path.exists() else b""

    def aliases(self) -> Aliases:
        """Reads the items' alternative ids and names, such as SKUs. Most formats have none."""
        path = self.local / ALIASES
        return Aliases(**read_json(path)) if path.exists() else Aliases()

    def by_fold(self, sessions: Rows, folds: int) -> list[Rows]:
        """Splits sessions into cross-validation folds, keeping each user's sessions together."""
        return [sessions[self.user[sessions] % folds == fold] for fold in range(folds)]

    def in_parts(self, sessions: Rows) -> list[Rows]:
        """Splits sorted sessions into chunks of whole users, each small enough for memory."""
        part = self._user_start[self.user[sessions]] // STEPS_IN_A_PART
        return np.split(sessions, np.flatnonzero(np.diff(part)) + 1)

    def user_item_pairs(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns the sessions' distinct (user, item) pairs, sorted, as two arrays."""
        row, step = spread(*self.span(sessions))
        user, items = self.user[sessions[row]].astype(np.int64), len(self.item_ids)
        pairs = np.sort(user * items + self.timeline.item[step])
        return np.divmod(pairs[run_starts(pairs)], items)

    def sessions(self, role: Role) -> Rows:
        return np.flatnonzero(self.role == role)

    def training_sessions(self, *, browsing: bool) -> Rows:
        """Returns training sessions that buy a vocabulary item, or with `browsing` contain one."""
        sessions = self.sessions(Role.TRAIN)
        if not browsing:
            return sessions[self.buys[sessions]]
        first, stop = self.timeline.known_span(*self.span(sessions))
        return sessions[stop > first]

    def span(self, sessions: Rows) -> tuple[Rows, Rows]:
        return self._start[sessions], self._start[sessions + 1]

    def target_span(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns each session's start and end in `timeline`, less any events used as history."""
        return self._history_end[sessions], self._start[sessions + 1]

    def truth_span(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns the range of `timeline` whose purchases are each held-out session's labels.

        The range is the session itself. If the log has a split column, it covers all of the user's
        sessions in that split.
        """
        if not self.format.split:
            return self.target_span(sessions)
        edges = np.flatnonzero(np.append((self.role != Role.CONTEXT) | run_starts(self.user), True))
        end = self._start[edges[np.searchsorted(edges, sessions, "right")]]
        return self._history_end[sessions], end

    def history_span(self, sessions: Rows) -> tuple[Rows, Rows]:
        """Returns the start and end in `timeline` of the user's history before each session."""
        return self._user_start[self.user[sessions]], self._history_end[sessions]

    def _array(self, name: str) -> np.ndarray:
        path = self.local / f"{name}.npy"
        try:
            return np.asarray(np.load(path, mmap_mode="r"))
        except (ValueError, EOFError) as error:
            raise RecPilotError(f"{path} is damaged. Prepare the log again.") from error
