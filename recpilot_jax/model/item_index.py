"""Maps the item ids that callers give to their indices in a model's list of items."""

import collections
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.id_match import FEW_IDS, MERGE_THEM, MOST_RESPELT, KnownIds, Unknown
from recpilot_jax.data.reading.aliases import Aliases, rename_items
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.id_lists import IdList, is_user_column, read_ids
from recpilot_jax.data.reading.table import SPACES
from recpilot_jax.data.reading.tidying import respell_items, rows_by_id
from recpilot_jax.errors import RecPilotError, require

Items = Int[np.ndarray, "_"]
"""Item numbers, which are indices into a model's list of item ids."""
NO_ITEMS: Items = np.zeros(0, np.int32)
_LISTS = "{} holds lists. Give a dict from users to their ids, or a row for each id."


class ListedItems(NamedTuple):
    """A caller's list of item ids, such as an allow list, as indices of the model's items."""

    shared: Items
    """The indices of the items that are on this allow, deny or to-score list for every user."""
    by_user: Mapping[str, Items] | None
    unknown: list[str]
    users: KnownIds | None = None
    """The ids of the users who have their own items on this list, for checking their spelling."""

    @property
    def has_items(self) -> bool:
        return any(map(len, [self.shared, *(self.by_user or {}).values()]))

    def of(self, user: str) -> Items:
        return np.concatenate([self.shared, (self.by_user or {}).get(user, NO_ITEMS)])


class ItemIndex:
    """Maps each item id that a model knows, and its aliases such as SKUs, to the item's index."""

    def __init__(self, ids: Sequence[str], layout: LogFormat, aliases: Aliases) -> None:
        self.ids, self._layout, self._aliases = ids, layout, aliases
        self._numbers = {item: number for number, item in enumerate(ids)}
        self.known = KnownIds(self._numbers, "the model")

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, item: str) -> bool:
        return self.own_id(item) in self._numbers

    def own_id(self, item: str) -> str:
        """Returns the model's id for an item's alias or variant spelling, or else `item` itself."""
        if item in self._numbers:
            return item
        own = self._aliases.item_of(item)
        return self.known.unknown({own: 1}).respelt.get(own, own) if self._layout.merge_ids else own

    def numbers(self, ids: Iterable[str]) -> Items:
        """Returns each item id's index in the model, or -1 for an item that it does not know."""
        own = map(self.own_id, ids) if self._aliases or self._layout.merge_ids else ids
        return np.array([self._numbers.get(item, -1) for item in own], np.int32)

    def number(self, item: object) -> int:
        """Returns an item id's index in the model, and raises an error for an unknown id."""
        self.check([text := as_id(item)], "the request")
        require(text in self, f"The model does not know the item {text!r:.80}.")
        return self._numbers[self.own_id(text)]

    def check(self, ids: Iterable[str], source: str, most_respelt: float = MOST_RESPELT) -> None:
        """Refuses item ids that respell the model's, as `7` for `007`. Other unknown ids pass."""
        rows = collections.Counter(map(self.own_id, ids))
        self.known.check(rows, source, least_known=None, most_respelt=most_respelt)

    def match_events(self, database: Database, layout: LogFormat, source: str) -> Unknown:
        """Renames the items in the table `events` to the model's ids. Returns the unknown ids."""
        rename_items(database, layout, self._aliases)
        rows = rows_by_id(database, "events")
        merges = layout.merge_ids or self._layout.merge_ids
        if merges and (respelt := self.known.unknown(rows).respelt):
            respell_items(database, "read", respelt)
            rows = rows_by_id(database, "events")
        return self.known.check(rows, source, remedy=MERGE_THEM)

    def match_histories(self, items: Sequence[str], histories: int) -> Sequence[str]:
        """Maps the item ids in a request's events to the model's. `histories` counts its users."""
        if self._aliases:
            items = list(map(self._aliases.item_of, items))
        if self._layout.merge_ids:
            respelt = self.known.unknown(collections.Counter(items)).respelt
            items = [respelt.get(item, item) for item in items]
        rows = collections.Counter(items)
        source = "the histories" if histories > 1 else "the history"
        if histories < FEW_IDS:  # So few may hold nothing but new items.
            unknown = self.known.check(rows, source, least_known=None)
        else:
            unknown = self.known.check(rows, source, remedy=MERGE_THEM)
        if histories > 1:  # A single record's `unknown_items` is warning enough.
            warn_of_unknown(unknown, source)
        return items

    def listed(self, name: str, given: Any) -> ListedItems:
        """Converts item ids to indices. `given` is a list, a dict by user, or a dataframe."""
        unknown: dict[str, None] = {}

        def known(ids: list[str]) -> Items:
            numbers = self.numbers(ids)
            unknown.update((ids[place], None) for place in np.flatnonzero(numbers < 0))
            return numbers[numbers >= 0]

        ids = self._id_list(name, given)
        shared = known(ids.shared)
        by_user = None if ids.by_user is None else {u: known(x) for u, x in ids.by_user.items()}
        self.check(unknown, name, most_respelt=0)
        require(
            not any(x.startswith("[") and x.endswith("]") for x in unknown), _LISTS.format(name)
        )
        users = KnownIds(by_user, f"the list {name}", "user") if by_user else None
        listed = ListedItems(shared, by_user, list(unknown), users)
        if len(unknown) >= FEW_IDS and not listed.has_items:
            self.known.check(dict.fromkeys(unknown, 1), name)
        return listed

    def _id_list(self, name: str, given: Any) -> IdList:
        if isinstance(given, IdList):
            return given
        if hasattr(given, "groupby") and not hasattr(given, "columns"):  # It is a pandas Series.
            is_by_user = is_user_column(str(given.index.name), self._layout)
            if is_by_user or not all(map(_is_one_id, given)):
                require(
                    is_by_user or not hasattr(given.index, "step"),
                    f"{name} is a Series of lists, so its index must have their users.",
                )
                given = given.explode().dropna().groupby(level=0).agg(list).to_dict()
        if isinstance(given, Mapping) and not any(map(np.isscalar, given.values())):
            require("item" not in given, f"{name} maps users to ids. Give columns as a dataframe.")
            return IdList([], {as_id(user): as_ids(name, own) for user, own in given.items()})
        if hasattr(given, "columns"):
            return read_ids([given], self._layout)
        return IdList(as_ids(name, given))


def as_ids(name: str, given: Any) -> list[str]:
    """Converts a caller's list of item ids to text. Errors call the list by `name`."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise RecPilotError(f"{name} is a list of item ids, not {given!r:.80}.")
    require(not hasattr(given, "columns"), f"{name} is a list of item ids: give one column.")
    ids = list(given)
    require(all(map(_is_one_id, ids)), _LISTS.format(name))
    return list(map(as_id, ids))


def _is_one_id(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def as_id(value: object) -> str:
    """Returns an id as text, as when a log is read: 7.0 is "7", and None or NaN is empty."""
    if type(value) is str:
        return value.strip(SPACES)
    if value is None:
        return ""
    if type(value) is not int and isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return str(value).strip(SPACES)


def warn_of_unknown(unknown: Unknown, source: str) -> None:
    if unknown.ids:
        logging.getLogger(__name__).warning(
            "The model does not know %s item(s) in %s, with %s row(s): %s.",
            *(f"{len(unknown.ids):,}", source, f"{unknown.rows:,}", unknown.examples),
        )
