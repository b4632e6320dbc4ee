"""The types of the public calls' arguments: tables, ids, events and groups of keywords."""

import datetime
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypedDict, TypeVar

import numpy as np

from recpilot_jax.data.reading.conditions import Where
from recpilot_jax.data.reading.options import ReadKeywords


class DataFrameLike(Protocol):
    """A pandas, Polars, Arrow or Spark table. A Polars table needs `pyarrow` installed."""

    @property
    def columns(self) -> object: ...


PathName = str | os.PathLike[str]
"""A local path, or a `gs://` address."""
TableSource = PathName | DataFrameLike
"""A log or a catalogue: a file, a folder, a glob, `tfds:NAME`, or a table in memory."""
Id = str | int | np.integer
"""The id of a user or an item. Ids are compared as text, so `"007"` and `7` are two ids."""
ItemIds = Iterable[Id] | Mapping[Id, Iterable[Id]] | DataFrameLike
"""Item ids for all users, a mapping from each user to ids, or a table of `item` and any `user`."""
Event = Mapping[str, object]
"""One action of a user, as in `{"action": "cart", "item": "0105", "time": 1748770200}`.

Its values are spelt as in a log with the default columns. It also has a `session` if the training
log had a session column, and may have any of the features that were named in training.
"""
Time = datetime.date | float | str
"""A date or datetime, seconds or milliseconds since 1970, or ISO 8601 text."""
Json = dict[str, Any]
"""A JSON object as plain Python values."""
IdT = TypeVar("IdT", bound=Id)
TableT = TypeVar("TableT", bound=DataFrameLike)


class ItemKeywords(TypedDict, total=False):
    """The keywords that limit which items a list may hold. An item has to pass them all.

    Attributes:
        allow: The only items that may be listed. If the ids are given by user, a user who has
            none is allowed nothing.
        deny: Items that are never listed.
        where: A condition on the catalogue's columns, as in `"brand=Acme and price<=500"` or
            `{"price": {"<=": 500}}`. It needs `load(..., items=)`.
        cap: The most listed items that may share one value of a catalogue column, as in
            `{"brand": 2}`. It needs `load(..., items=)`.
    """

    allow: ItemIds | None
    deny: ItemIds | None
    where: Where
    cap: Mapping[str, int] | None


class ContextKeywords(TypedDict, total=False):
    """The keywords that say which session to predict, and when the result will be shown.

    Attributes:
        in_session: Whether to predict what the history's last session will still buy. By default
            the model predicts the user's next session.
        now: The time at which the result will be shown, which gives the model the hour, the
            weekday and how long the user has been away. It may not be before an event of the
            history. It is never read from the system clock.
    """

    in_session: bool
    now: Time | None


class ListKeywords(ItemKeywords, ContextKeywords, total=False):
    """The keywords of a call that makes a user's list, with those of its two base classes.

    Attributes:
        deny_bought: Whether to leave out the items that the history has a purchase of.
        deny_seen: Whether to leave out every item of the history.
        only_seen: Whether to list only items of the history.
        boost: A weight for each of some catalogue columns, as in `{"margin": 0.25}`. The weight
            times the log of an item's value is added to its score. It needs `load(..., items=)`.
        reasons: Whether to give each listed item a `reason` in English.
        lists_only: Whether to skip sampling sessions, which is much faster and leaves a record's
            `trajectories` empty. It makes no difference to a call that returns no records.
    """

    deny_bought: bool
    deny_seen: bool
    only_seen: bool
    boost: Mapping[str, float] | None
    reasons: bool
    lists_only: bool


class LogListKeywords(ListKeywords, ReadKeywords, total=False):
    """The keywords of a call that reads a log and makes its users' lists."""


class LogContextKeywords(ContextKeywords, ReadKeywords, total=False):
    """The keywords of a call that reads a log and encodes its users' histories."""


class ExampleKeywords(TypedDict, total=False):
    """The fields of `PolicyConfig` that shape the examples of a SeqIO Task.

    Attributes:
        history_length: The most tokens of a history, which is an example's input.
        session_length: The most tokens of a session, which is an example's target.
        network: `"paper"` writes a history as action and item tokens, without rare items.
    """

    history_length: int
    session_length: int
    network: str
