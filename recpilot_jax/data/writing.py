"""Writes a prepared dataset's arrays in two passes over the log, a partition of users at a time.

The first pass assigns sessions to train, validation and test, and counts each item's training
events. Those counts fix the vocabulary, by which the second pass numbers the items.
"""

import collections
import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recpilot_jax.data import cuts, split, store
from recpilot_jax.data.clickstream import Clickstream, make_clickstream
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.ordering import Events, OrderedLog
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.times import EARLIEST
from recpilot_jax.data.sessions import SessionSteps, make_steps, session_starts
from recpilot_jax.data.split import Flags, Role
from recpilot_jax.data.timeline import Column, run_starts

QUARTER_HOUR = 900 * 10**6
"""15 minutes in microseconds. Time stamps that are all multiples of it are dates or hours."""
FEWEST_VISITS = 20
MOST_SESSIONS_OF_A_VISITOR = 1.25
"""A log with at most this many sessions per user is treated as one of anonymous visitors."""


class _GrowingArray:
    """A `.npy` file that is appended to. NumPy pads its header so that the length can grow."""

    def __init__(self, file: BinaryIO, dtype: str) -> None:
        self._file, self._dtype, self.length = file, dtype, 0
        self.extend(np.zeros(0))

    def extend(self, values: np.ndarray) -> None:
        self.length += len(values)
        self._file.seek(0)
        header = {"descr": self._dtype, "fortran_order": False, "shape": (self.length,)}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, 2)
        self._file.write(values.astype(self._dtype).tobytes())


@dataclasses.dataclass
class Writer:
    """Writes a sorted log as a dataset's arrays and user ids, and counts its statistics."""

    log: OrderedLog
    layout: LogFormat
    config: DataConfig
    """The data settings. If few users return, `write` switches them to in-session evaluation."""
    purchase: int
    has_validation: bool
    """Whether the log's own split column has validation rows."""

    def __post_init__(self) -> None:
        self.last_training_time = EARLIEST
        self._parts: list[Path] = []
        self.item_ids = self.log.item_ids()
        self.counts: collections.Counter[Any] = collections.Counter()
        """The statistics that go into the dataset's summary and warnings, by name."""

    def write(self, folder: Path, advance: Callable[[int], None]) -> None:
        """Writes the dataset's arrays to `folder`. `advance` gets the number of events done."""
        training_events = self._split_all(folder, advance)
        if self._has_only_visitors():
            self.config = dataclasses.replace(self.config, in_session=True)
            training_events = self._split_all(folder, advance)

        known = training_events >= self.config.min_item_events
        order = np.argsort(~known, kind="stable")
        numbers = np.argsort(order)
        self.item_ids = [self.item_ids[item] for item in order.tolist()]
        self.counts["items"] = int(known.sum())
        with contextlib.ExitStack() as stack:
            arrays = {
                name: _GrowingArray(stack.enter_context((folder / f"{name}.npy").open("wb")), dtype)
                for name, dtype in (store.ARRAYS | store.CLICKSTREAM_ARRAYS).items()
            }
            for path in self._parts:
                self._append(path, numbers, arrays)
            arrays["session_start"].extend(np.array([arrays["step_item"].length]))
            arrays["session_first_click"].extend(np.array([arrays["click_item"].length]))

    def _split_all(self, folder: Path, advance: Callable[[int], None]) -> np.ndarray:
        """Assigns all sessions to splits, saves user ids, and counts items' training events."""
        self._parts.clear()
        self.counts.clear()
        self.last_training_time = EARLIEST
        training_events = np.zeros(len(self.item_ids))
        with (folder / "users.json").open("w", encoding="utf-8") as users:
            for events in self.log.parts():
                ids = json.dumps(
                    self.log.user_ids(events), ensure_ascii=False, separators=(",\n", "")
                )
                users.write((",\n" if self._parts else "[") + ids[1:-1])
                training_events += self._split(events)
                advance(self.counts["events read"])
            users.write("]\n")
        return training_events

    def _has_only_visitors(self) -> bool:
        """Returns whether so few users come back that there are no next sessions to hold out."""
        counts, sessions = self.counts, sum(self.counts["role", role] for role in Role)
        held_out = Role.VALIDATION, Role.TEST
        return (
            self.config.holds_out
            and not (self.config.in_session or self.layout.split)
            and not all(counts["role", x] > counts["first sessions", x] for x in held_out)
            and counts["bought after a step"] >= FEWEST_VISITS
            and sessions <= MOST_SESSIONS_OF_A_VISITOR * counts["users read"]
        )

    @functools.cached_property
    def cuts(self) -> tuple[int, int]:
        """The starts of validation and the test: day numbers with `holdout_days`, else times."""
        events = self.log.database, self.log.relation()
        if self.config.holdout_days:
            return cuts.by_days(*events, self.config.holdout_days)
        if self.config.split != "time":
            return cuts.by_events(*events)
        purchase = self.purchase
        return cuts.between_days(*events, purchase) or cuts.with_purchases(*events, purchase)

    @property
    def is_by_time(self) -> bool:
        config = self.config
        is_cut = config.split == "time" or config.in_session or config.holdout_days > 0
        return is_cut and config.holds_out and not self.layout.split

    def _roles(self, events: Events, steps: SessionSteps, opens: Flags) -> Column:
        """Assigns each session to a split. `opens` marks the first event of every session."""
        config, starts = self.config, np.flatnonzero(run_starts(steps.session))
        bought = steps.action == self.purchase
        user, buys = steps.user[starts], np.logical_or.reduceat(bought, starts)
        browses_and_buys = buys & ~bought[starts]
        self._count("bought after a step", browses_and_buys)
        if events.split is not None:
            part = events.split[opens]
            return split.by_column(user, buys, part, has_validation=self.has_validation)
        if not config.holds_out:
            return np.full(len(starts), Role.TRAIN, np.int8)
        if not self.is_by_time:
            return split.without_new_visitors(user, split.by_last_purchases(user, buys))
        when = events.day if config.holdout_days else events.time
        self._count("events before the cut", when < self.cuts[0])
        span = when[opens], when[np.roll(opens, -1)]
        role = split.by_time(user, browses_and_buys if config.in_session else buys, span, self.cuts)
        tests_visitors = config.in_session or config.split == "time"
        return role if tests_visitors else split.without_new_visitors(user, role)

    def _split(self, events: Events) -> np.ndarray:
        """Saves some users' sessions and splits to disk, and counts items' training events."""
        steps = make_steps(events, self.layout)
        user, bought = steps.user, steps.action == self.purchase
        opens = session_starts(events, self.layout)
        role = self._roles(events, steps, opens)
        self._parts.append(self.log.database.scratch / f"part{len(self._parts)}.npz")
        np.savez(self._parts[-1], *steps, role, *make_clickstream(events, self.layout)[1])

        pairs = steps.user.astype(np.int64) * len(self.item_ids) + steps.item
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        seen_before = steps.session[first][pair] < steps.session
        trained, is_first = role[steps.session] == Role.TRAIN, run_starts(events.user[opens])
        self._count("events read", steps.repeats)
        self._count("training events", steps.repeats[trained])
        self._count("users read", run_starts(user))
        self._count("bought", bought)
        self._count("bought and seen before", bought & seen_before)
        for action, count in enumerate(np.bincount(steps.action, steps.repeats)):
            self._count(("action", action), count)
        for each in Role:
            self._count(("role", each), role == each)
            self._count(("first sessions", each), role[is_first] == each)
        self._count_repeats(events)
        ends = events.time[np.roll(opens, -1)][role == Role.TRAIN]
        self.last_training_time = int(ends.max(initial=self.last_training_time))
        return np.bincount(steps.item[trained], steps.repeats[trained], len(self.item_ids))

    def _count_repeats(self, events: Events) -> None:
        columns: tuple[Column, ...] = events[:4]
        if self.config.keep_file_order:  # Otherwise equal rows are neighbours already.
            order = np.lexsort(columns[1:] + columns[:1])
            columns = tuple(column[order] for column in columns)
        is_first = np.logical_or.reduce([run_starts(column) for column in columns])
        self._count("repeated rows", ~is_first)
        self._count("rows that stand alone", is_first & np.roll(is_first, -1))
        self._count("fine times", events.time[:1000] % QUARTER_HOUR != 0)

    def _append(self, path: Path, numbers: Column, arrays: dict[str, _GrowingArray]) -> None:
        with np.load(path) as part:
            columns, count = list(part.values()), len(SessionSteps._fields)
        path.unlink()
        steps, role = SessionSteps(*columns[:count]), columns[count]
        self._append_clicks(Clickstream(*columns[count + 1 :]), numbers, arrays)
        item = numbers[steps.item]
        known, bought = item < self.counts["items"], steps.action == self.purchase
        starts, before = np.flatnonzero(run_starts(steps.session)), arrays["step_item"].length
        for name, values in {
            "step_item": item,
            "step_action": steps.action,
            "step_repeats": steps.repeats,
            "step_day": steps.day,
            "step_session": steps.session + arrays["session_role"].length,
            "step_known": np.flatnonzero(known) + before,
            "session_start": starts + before,
            "session_user": steps.user[starts],
            "session_role": role,
            "session_buys": np.logical_or.reduceat(known & bought, starts),
            "user_start": np.flatnonzero(run_starts(steps.user)) + before,
        }.items():
            arrays[name].extend(values)

        # A decoder target keeps every step on a vocabulary item, but may drop those on rare items.
        is_target = (role == Role.TRAIN) & np.logical_or.reduceat(known, starts)
        (could_open,) = ((known | bought) & is_target[steps.session]).nonzero()
        opening = could_open[run_starts(steps.session[could_open])]
        self._count("events", steps.repeats[known])
        self._count("users", run_starts(steps.user[known]))
        self._count("opens with a purchase", bought[opening])

    @staticmethod
    def _append_clicks(
        stream: Clickstream, numbers: Column, arrays: dict[str, _GrowingArray]
    ) -> None:
        starts = np.flatnonzero(run_starts(stream.session)) + arrays["click_item"].length
        session = stream.session + arrays["session_first_click"].length
        arrays["session_first_click"].extend(starts)
        renumbered = stream._replace(item=numbers[stream.item], session=session)
        for name, values in renumbered._asdict().items():
            arrays[f"click_{name}"].extend(values.ravel())

    def _count(self, name: Any, amounts: np.ndarray) -> None:
        self.counts[name] += int(amounts.sum())
