"""A model's item ids, and the look-up of the lists in which callers name them."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.id_match import FEW_IDS, MERGE_THEM, MOST_RESPELT, KnownIds, Unknown
from recpilot_jax.data.reading.aliases import Aliases, rename_items
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.id_lists import IdList, is_user_column, read_ids
from recpilot_jax.data.reading.tidying import respell_items, rows_by_id
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.histories import as_id

Items = Int[np.ndarray, "_"]
"""Places among a model's item ids."""
NO_ITEMS: Items = np.zeros(0, np.int32)
_LISTS = "{} holds lists. Give a dict from users to their ids, or a row for each id."


class Listed(NamedTuple):
    """An allow or deny list, as a model's numbers."""

    shared: Items
    by_user: Mapping[str, Items] | None
    unknown: list[str]
    users: KnownIds | None = None
    """The users who have a list of their own."""

    def of(self, user: str) -> Items:
        return np.concatenate([self.shared, (self.by_user or {}).get(user, NO_ITEMS)])


class ItemIndex:
    """The number of each id that a model knows, and of each alias of one, such as a SKU."""

    def __init__(self, ids: Sequence[str], layout: LogFormat, aliases: Aliases) -> None:
        self.ids, self._layout, self._aliases = ids, layout, aliases
        self._numbers = {item: number for number, item in enumerate(ids)}
        self.known = KnownIds(self._numbers, "the model")

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, item: str) -> bool:
        return self.own_id(item) in self._numbers

    def own_id(self, item: str) -> str:
        if item in self._numbers:
            return item
        own = self._aliases.item_of(item)
        return self.known.unknown({own: 1}).respelt.get(own, own) if self._layout.merge_ids else own

    def numbers(self, ids: Iterable[str]) -> Items:
        """Returns each id's number, or -1 for an item that the model does not know."""
        own = map(self.own_id, ids) if self._aliases or self._layout.merge_ids else ids
        return np.array([self._numbers.get(item, -1) for item in own], np.int32)

    def number(self, item: object) -> int:
        """Returns one item's number, and refuses an unknown one."""
        self.check([text := as_id(item)], "the request")
        require(text in self, f"The model does not know the item {text!r:.80}.")
        return self._numbers[self.own_id(text)]

    def check(self, ids: Iterable[str], source: str, most_respelt: float = MOST_RESPELT) -> None:
        """Refuses a few ids that are the model's in another spelling. Any may be a new item's."""
        rows = collections.Counter(map(self.own_id, ids))
        self.known.check(rows, source, least_known=None, most_respelt=most_respelt)

    def match_events(
        self, database: Database, layout: LogFormat, source: str, *, may_be_new: bool = False
    ) -> Unknown:
        """Gives `events` the model's ids, refuses ids that do not match, and returns the unknown.

        A short history `may_be_new` throughout, where a whole log may not.
        """
        rename_items(database, layout, self._aliases)
        rows = rows_by_id(database, "events")
        merges = layout.merge_ids or self._layout.merge_ids
        if merges and (respelt := self.known.unknown(rows).respelt):
            respell_items(database, "read", respelt)
            rows = rows_by_id(database, "events")
        if may_be_new:
            return self.known.check(rows, source, least_known=None)
        return self.known.check(rows, source, remedy=MERGE_THEM)

    def listed(self, name: str, given: Any) -> Listed:
        """Looks up ids, a mapping from users to ids, or a table of items and perhaps users."""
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
        if len(unknown) >= FEW_IDS and not any(map(len, [shared, *(by_user or {}).values()])):
            self.known.check(dict.fromkeys(unknown, 1), name)
        users = KnownIds(by_user, f"the list {name}", "user") if by_user else None
        return Listed(shared, by_user, list(unknown), users)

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
            return IdList([], {as_id(user): texts(name, own) for user, own in given.items()})
        if hasattr(given, "columns"):
            return read_ids([given], self._layout)
        return IdList(texts(name, given))


def texts(name: str, given: Any) -> list[str]:
    """Returns the ids of a plain list as text."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise RecPilotError(f"{name} is a list of item ids, not {given!r:.80}.")
    require(not hasattr(given, "columns"), f"{name} is a list of item ids: give one column.")
    ids = list(given)
    require(all(map(_is_one_id, ids)), _LISTS.format(name))
    return list(map(as_id, ids))


def _is_one_id(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)
