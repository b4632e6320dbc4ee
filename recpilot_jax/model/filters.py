"""A recommendation request's filters: the list's length, the items allowed on it, and options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.catalogue.columns import Mask
from recpilot_jax.data.id_match import FEW_IDS
from recpilot_jax.data.reading.conditions import Where
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.kernels.head import WORD
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.model.api_types import Time
from recpilot_jax.model.context import RequestContext
from recpilot_jax.model.item_index import NO_ITEMS, Items, ListedItems
from recpilot_jax.model.ranking import Cap


class Filters(NamedTuple):
    """A request's filters as the caller gave them. `ListKeywords` describes each field."""

    k: int | None = None
    allow: Any = None
    deny: Any = None
    deny_bought: bool = False
    deny_seen: bool = False
    only_seen: bool = False
    where: Where = None
    cap: Mapping[str, int] | None = None
    in_session: bool = False
    now: Time | None = None
    lists_only: bool = False
    reasons: bool = False
    boost: Mapping[str, float] | None = None


class ResolvedFilters(NamedTuple):
    """A recommendation request's filters, with item ids turned into one model's item indices."""

    k: int
    allowed: Mask | None = None
    deny: Items = NO_ITEMS
    deny_bought: bool = False
    deny_seen: bool = False
    only_seen: bool = False
    allow_by_user: ListedItems | None = None
    deny_by_user: ListedItems | None = None
    caps: tuple[Cap, ...] = ()
    unknown: tuple[str, ...] = ()
    """The item ids in the request's allow, deny or to-score lists that the model does not know."""
    context: RequestContext = RequestContext()
    lists_only: bool = False
    reasons: bool = False
    rescales: bool = True
    """Whether scores are renormalised over the allowed items. In re-ranking they are not."""
    boost: Float[np.ndarray, "items"] | None = None
    """The amount added to each item's score by the request's `boost` on catalogue columns."""
    unlisted: Items = NO_ITEMS
    """The items that are not on sale. If a caller asks to score one, it gets the lowest score."""

    @property
    def unknown_warning(self) -> str:
        """A warning that counts the filters' item ids that the model lacks, and shows a few."""
        examples = ", ".join(f"{item!r:.80}" for item in self.unknown[:3])
        return f"Listed ids that the model does not know: {len(self.unknown):,} ({examples})."

    @property
    def is_by_user(self) -> bool:
        """Whether an allow or deny list was given per user, and not as one list for everyone."""
        return any(listed and listed.by_user for listed in (self.allow_by_user, self.deny_by_user))

    @property
    def listed_users(self) -> set[str]:
        lists = filter(None, (self.allow_by_user, self.deny_by_user))
        return {user for listed in lists for user in listed.by_user or ()}

    def check_users(self, users: Collection[str], *, is_a_log: bool = False) -> None:
        """Refuses a per-user allow or deny list that spells the ids of `users` differently.

        If `users` are those of an event log, it also refuses a list that has none of them.
        """
        for listed in filter(None, (self.allow_by_user, self.deny_by_user)):
            if listed.users and listed.by_user:
                rows = dict.fromkeys(users, 1)
                are_many = is_a_log and min(len(rows), len(listed.by_user)) >= FEW_IDS
                source = "the log" if is_a_log else "the request"
                listed.users.check(
                    rows, source, least_known=0 if are_many else None, most_respelt=0
                )

    def check_log(self, database: Database) -> None:
        """Checks the user ids of per-user allow and deny lists against the table `events`."""
        if self.is_by_user:
            self.check_users(rows_by_id(database, "events", "user"), is_a_log=True)

    def within(self, allowed: Mask) -> "ResolvedFilters":
        return self._replace(allowed=allowed if self.allowed is None else allowed & self.allowed)

    def for_user(self, user: str, seen: Items, bought: Items, items: int) -> "ResolvedFilters":
        """Adds one user's own allow and deny lists, and the filters on their past items."""
        filters = self.within(as_mask(seen, items)) if self.only_seen else self
        if self.allow_by_user:
            filters = filters.within(as_mask(self.allow_by_user.of(user), items))
        denied = seen if self.deny_seen else bought if self.deny_bought else NO_ITEMS
        listed = self.deny_by_user.of(user) if self.deny_by_user else NO_ITEMS
        return filters._replace(deny=np.concatenate([self.deny, denied, listed]))

    @property
    def is_personal(self) -> bool:
        by_history = self.deny_seen or self.deny_bought or self.only_seen
        return bool(by_history or self.allow_by_user or self.deny_by_user)

    def open_items(self, items: int) -> Mask:
        """Returns a mask of the items that pass the filters."""
        is_open = np.ones(items, bool) if self.allowed is None else self.allowed.copy()
        is_open[self.deny] = False
        is_open[self.unlisted] &= not self.rescales
        return is_open


def as_mask(some: Items, items: int) -> Mask:
    mask = np.zeros(items, bool)
    mask[some] = True
    return mask


def barred_bits(
    filters: Sequence[ResolvedFilters], rows: int, first_item: int, items: int
) -> Int[np.ndarray, "words tokens"]:
    """Packs each request's filters into a bit mask: bit r of a token excludes it for request r."""
    bits = np.zeros((ceil_div(rows, WORD), first_item + items), np.uint32)
    for row, own in enumerate(filters):
        word, bit = bits[row // WORD, first_item:], np.uint32(1 << row % WORD)
        word[own.unlisted] |= bit
        if own.rescales:
            if own.allowed is not None:
                word |= ~own.allowed * bit
            word[own.deny] |= bit
    return bits.view(np.int32)
