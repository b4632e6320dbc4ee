"""Writing the arrays of a prepared folder in two passes, a few users at a time.

The first pass splits the sessions and counts each item's training events. Those counts fix the
vocabulary, and the second pass numbers the items by it.
"""

import collections
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recpilot_jax.data import split, store
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.ordering import Events, OrderedLog
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.sessions import Steps, make_steps, session_starts
from recpilot_jax.data.split import Role
from recpilot_jax.data.timeline import Column, run_starts


class _GrowingArray:
    """A `.npy` file written in pieces. NumPy pads its header so that the length can grow."""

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


class Writer:
    """Writes an ordered log's arrays and user ids, and counts what the summary reports."""

    def __init__(
        self,
        log: OrderedLog,
        layout: LogFormat,
        config: DataConfig,
        actions: int,
        scratch: Path,
        has_validation: bool = False,
    ) -> None:
        """`has_validation` says whether the log's own split column has validation rows."""
        self._has_validation = has_validation
        self._log, self._layout, self._config, self._scratch = log, layout, config, scratch
        self._purchase = actions - 1
        self._parts: list[Path] = []
        self.item_ids = log.item_ids()
        self.counts: collections.Counter[Any] = collections.Counter()
        """The summary's counts, under the names that `_split` and `_append` give them."""

    def write(self, folder: Path, advance: Callable[[int], None]) -> None:
        """Writes the steps and sessions, and tells `advance` how many events are done."""
        training_events = np.zeros(len(self.item_ids))
        with (folder / "users.json").open("w", encoding="utf-8") as users:
            for events in self._log.parts():
                ids = json.dumps(
                    self._log.user_ids(events), ensure_ascii=False, separators=(",\n", "")
                )
                users.write((",\n" if self._parts else "[") + ids[1:-1])
                training_events += self._split(events)
                advance(self.counts["events read"])
            users.write("]\n")

        known = training_events >= self._config.min_item_events
        order = np.argsort(~known, kind="stable")
        numbers = np.argsort(order)
        self.item_ids = [self.item_ids[item] for item in order.tolist()]
        self.counts["items"] = int(known.sum())
        with contextlib.ExitStack() as stack:
            arrays = {
                name: _GrowingArray(stack.enter_context((folder / f"{name}.npy").open("wb")), dtype)
                for name, dtype in store.ARRAYS.items()
            }
            for path in self._parts:
                self._append(path, numbers, arrays)
            arrays["session_start"].extend(np.array([arrays["step_item"].length]))

    def _split(self, events: Events) -> np.ndarray:
        """Sets a part aside with its sessions' roles. Returns each item's training events."""
        steps = make_steps(events, self._layout)
        starts = np.flatnonzero(run_starts(steps.session))
        bought = steps.action == self._purchase
        user, buys = steps.user[starts], np.logical_or.reduceat(bought, starts)
        if events.split is not None:
            part = events.split[session_starts(events, self._layout)]
            role = split.by_column(user, buys, part, has_validation=self._has_validation)
        elif not self._config.holds_out:
            role = np.full(len(starts), Role.TRAIN, np.int8)
        elif holdout := self._config.holdout_days:
            days = steps.day[starts], np.maximum.reduceat(steps.day, starts)
            role = split.by_global_time(user, buys, days, self._log.last_day, holdout)
        else:
            role = split.by_last_purchases(user, buys)
        self._parts.append(self._scratch / f"part{len(self._parts)}.npz")
        np.savez(self._parts[-1], *steps, role)

        pairs = steps.user.astype(np.int64) * len(self.item_ids) + steps.item
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        seen_before = steps.session[first][pair] < steps.session
        self._count(
            {"events read": steps.repeats.sum(), "users read": user[-1] - user[0] + 1}
            | {"bought": bought.sum(), "bought and seen before": (bought & seen_before).sum()}
            | {("action", a): n for a, n in enumerate(np.bincount(steps.action, steps.repeats))}
            | {("role", r): n for r, n in enumerate(np.bincount(role))}
        )
        trained = role[steps.session] == Role.TRAIN
        return np.bincount(steps.item[trained], steps.repeats[trained], len(self.item_ids))

    def _append(self, path: Path, numbers: Column, arrays: dict[str, _GrowingArray]) -> None:
        with np.load(path) as part:
            *columns, role = part.values()
        path.unlink()
        steps = Steps(*columns)
        item = numbers[steps.item]
        known, bought = item < self.counts["items"], steps.action == self._purchase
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

        # A target keeps all of its session's known steps, and perhaps none of the rare ones.
        is_target = (role == Role.TRAIN) & np.logical_or.reduceat(known, starts)
        (could_open,) = ((known | bought) & is_target[steps.session]).nonzero()
        opening = could_open[run_starts(steps.session[could_open])]
        self._count(
            {
                "events": steps.repeats[known].sum(),
                "users": run_starts(steps.user[known]).sum(),
                "opens with a purchase": bought[opening].sum(),
            }
        )

    def _count(self, amounts: dict[Any, Any]) -> None:
        self.counts.update({name: int(amount) for name, amount in amounts.items()})
