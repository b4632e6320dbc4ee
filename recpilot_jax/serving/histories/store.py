"""Users' latest events, as one JSON value for each user in a key-value store."""

import collections
import hashlib
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic_core import from_json, to_json

from recpilot_jax.serving.histories.backends import VERSION, Values, open_backend
from recpilot_jax.storage.sqlite import StoreError

KEPT_EVENTS = 2000
StoredEvent = Sequence
"""An event's time and UTC offset in microseconds, its action, item and session, and its features.

The action is a name, and each feature is a name and then a value. So any model can read it.
"""


class Write(NamedTuple):
    """A change to one user's history. A `fill` from a log passes over a user who was erased."""

    kind: Literal["add", "fill", "erase"]
    user: str
    events: Sequence[StoredEvent] = ()


class Written(NamedTuple):
    """The numbers of a user's stored events before and after a `Write`, and of those it added."""

    before: int
    after: int
    added: int


class HistoryStore:
    """Reads and changes users' histories. A key is a hash of the id, so no id is ever stored."""

    def __init__(self, address: str, kept_events: int = KEPT_EVENTS) -> None:
        self.backend, self.kept_events = open_backend(address), kept_events

    def read(self, users: Sequence[str]) -> list[list[StoredEvent]]:
        """Returns each user's events, oldest first."""
        return [self._parsed(x)["events"] for x in self.backend.get(list(map(_key, users)))]

    def write(self, writes: Sequence[Write]) -> list[Written]:
        """Makes the changes in order, as one transaction."""
        keys, results = list(dict.fromkeys(_key(x.user) for x in writes)), list[Written]()

        def change(values: Values) -> dict[str, bytes]:
            results.clear()
            old = dict(zip(keys, values, strict=True))
            new = {key: self._parsed(value) for key, value in old.items()}
            results.extend(self._apply(write, new[_key(write.user)]) for write in writes)
            texts = {key: to_json(history) for key, history in new.items()}
            return {key: text for key, text in texts.items() if text != old[key]}

        self.backend.change(keys, change)
        if any(write.kind == "erase" for write in writes):
            self.backend.scrub(whole=False)
        return results

    def _apply(self, write: Write, history: dict) -> Written:
        before, added = history["events"], list[StoredEvent]()
        if write.kind == "erase":
            history |= {"events": [], "was_erased": True}
        elif write.kind == "add" or not history["was_erased"]:
            # A log's equal rows all count, as in training, but each counts once over several fills.
            given = collections.Counter(map(tuple, write.events))
            if write.kind == "add":
                given = collections.Counter(given.keys())
            added += (given - collections.Counter(map(tuple, before))).elements()
            history["events"] = sorted(before + added, key=operator.itemgetter(0))
            del history["events"][: -self.kept_events]
        return Written(len(before), len(history["events"]), len(added))

    def _parsed(self, value: bytes | None) -> dict:
        if value is None:
            return {"version": VERSION, "was_erased": False, "events": []}
        try:
            if (history := from_json(value))["version"] == VERSION:
                return history
        except (ValueError, TypeError, KeyError):
            pass
        raise StoreError(f"A history in {self.backend.name} is damaged, or of a later release.")


def _key(user: str) -> str:
    return f"recpilot:history:{hashlib.sha256(user.encode()).hexdigest()[:32]}"
