"""A request's filters: how many items an answer lists, which it may name, and what is asked."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.catalogue.columns import Columns, Mask
from recpilot_jax.data.id_match import FEW_IDS
from recpilot_jax.data.reading.conditions import Where, comparisons
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.head import WORD
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.model.item_index import NO_ITEMS, ItemIndex, Items, Listed
from recpilot_jax.model.question import Now, Question
from recpilot_jax.model.ranking import Cap

MOST_BOOST = 100


class Filters(NamedTuple):
    """A request's filters as the user states them, with item ids that suit any model."""

    k: int | None = None
    allow: Any = None
    deny: Any = None
    deny_bought: bool = False
    deny_seen: bool = False
    only_seen: bool = False
    where: Where = None
    cap: Mapping[str, int] | None = None
    in_session: bool = False
    now: Now = None
    lists_only: bool = False
    reasons: bool = False
    boost: Mapping[str, float] | None = None


class ResolvedFilters(NamedTuple):
    """A request's filters, with item ids turned into this model's row numbers."""

    k: int
    allowed: Mask | None = None
    deny: Items = NO_ITEMS
    deny_bought: bool = False
    deny_seen: bool = False
    only_seen: bool = False
    allow_by_user: Listed | None = None
    deny_by_user: Listed | None = None
    caps: tuple[Cap, ...] = ()
    unknown: tuple[str, ...] = ()
    """The ids in the latest request's lists that the model does not know."""
    question: Question = Question()
    lists_only: bool = False
    reasons: bool = False
    rescales: bool = True
    """Whether the items that are left share all the probability. A re-rank keeps their own."""
    boost: Float[np.ndarray, "items"] | None = None
    """What is added to each item's score."""
    unlisted: Items = NO_ITEMS
    """The items that are not on sale. A re-rank gives them the lowest score."""

    @property
    def about_unknown(self) -> str:
        """A warning that counts the unknown ids, and shows the first few."""
        examples = ", ".join(f"{item!r:.80}" for item in self.unknown[:3])
        return f"Listed ids that the model does not know: {len(self.unknown):,} ({examples})."

    @property
    def is_by_user(self) -> bool:
        """Whether some user has a list of their own."""
        return any(listed and listed.by_user for listed in (self.allow_by_user, self.deny_by_user))

    @property
    def listed_users(self) -> set[str]:
        lists = filter(None, (self.allow_by_user, self.deny_by_user))
        return {user for listed in lists for user in listed.by_user or ()}

    def check_users(self, users: Collection[str], *, is_a_log: bool = False) -> None:
        """Refuses users whom a list by user spells otherwise, or a log that has none of its own."""
        for listed in filter(None, (self.allow_by_user, self.deny_by_user)):
            if listed.users and listed.by_user:
                rows = dict.fromkeys(users, 1)
                are_many = is_a_log and min(len(rows), len(listed.by_user)) >= FEW_IDS
                source = "the log" if is_a_log else "the request"
                listed.users.check(
                    rows, source, least_known=0 if are_many else None, most_respelt=0
                )

    def check_log(self, database: Database) -> None:
        """Checks the users of the log in `events`."""
        if self.is_by_user:
            self.check_users(rows_by_id(database, "events", "user"), is_a_log=True)

    def narrowed(
        self, requested: Filters, index: ItemIndex, columns: Columns | None, most_k: int
    ) -> "ResolvedFilters":
        """Adds a request's filters. Its K replaces this one, and an item has to pass both."""
        k = self.k if requested.k is None else requested.k
        if not isinstance(k, numbers.Integral) or not 1 <= k <= most_k:
            raise RecPilotError(f"k must be a whole number from 1 to {most_k:,}, not {k!r:.40}.")
        flags = "deny_bought", "deny_seen", "only_seen", "lists_only", "reasons"
        either: dict[str, Any] = {x: getattr(self, x) or bool(getattr(requested, x)) for x in flags}
        own = self._replace(k=int(k), unknown=(), **either)
        require(not (own.deny_seen and own.only_seen), "deny_seen and only_seen leave no item.")
        if requested.allow is not None:
            own = own._allowing(index.listed("allow", requested.allow), len(index))
        if requested.deny is not None:
            own = own._denying(index.listed("deny", requested.deny))
        for comparison in comparisons(requested.where):
            own = own._within(_catalogue("where", columns).passing(comparison))
        for added in _boosts(requested.boost, columns):
            own = own._replace(boost=added if own.boost is None else own.boost + added)
        return own._replace(caps=own.caps + _caps(requested.cap, columns))

    def _allowing(self, listed: Listed, items: int) -> "ResolvedFilters":
        example = f" Its first is {listed.unknown[0]!r:.80}." if listed.unknown else ""
        require(
            any(map(len, [listed.shared, *(listed.by_user or {}).values()])),
            f"The allow list has no item that the model knows.{example}",
        )
        own = self._replace(unknown=tuple(listed.unknown))
        if listed.by_user is not None:
            return own._replace(allow_by_user=listed)
        return own._within(as_mask(listed.shared, items))

    def _denying(self, listed: Listed) -> "ResolvedFilters":
        own = self._replace(unknown=tuple(dict.fromkeys([*self.unknown, *listed.unknown])))
        if listed.by_user is not None:
            own = own._replace(deny_by_user=listed._replace(shared=NO_ITEMS))
        return own._replace(deny=np.concatenate([self.deny, listed.shared]))

    def _within(self, allowed: Mask) -> "ResolvedFilters":
        return self._replace(allowed=allowed if self.allowed is None else allowed & self.allowed)

    @property
    def is_personal(self) -> bool:
        by_history = self.deny_seen or self.deny_bought or self.only_seen
        return bool(by_history or self.allow_by_user or self.deny_by_user)

    def for_user(
        self, user: str, met: Items, bought: Bool[np.ndarray, "_"], items: int
    ) -> "ResolvedFilters":
        """Adds one user's own lists, and what their events bar. An unknown item is -1."""
        if not self.is_personal:
            return self
        own, seen = self, met[met >= 0]
        if self.only_seen:
            own = own._within(as_mask(seen, items))
        if self.allow_by_user:
            own = own._within(as_mask(self.allow_by_user.of(user), items))
        denied = seen if self.deny_seen else seen[bought[met >= 0] & self.deny_bought]
        listed = self.deny_by_user.of(user) if self.deny_by_user else NO_ITEMS
        return own._replace(deny=np.concatenate([self.deny, denied, listed]))

    def open_items(self, items: int) -> Mask:
        is_open = np.ones(items, bool) if self.allowed is None else self.allowed.copy()
        is_open[self.deny] = False
        is_open[self.unlisted] &= not self.rescales
        return is_open


def as_mask(some: Items, items: int) -> Mask:
    mask = np.zeros(items, bool)
    mask[some] = True
    return mask


def _catalogue(field: str, columns: Columns | None) -> Columns:
    if columns is None:
        raise RecPilotError(
            f"{field} reads the catalogue. Give it as --items, or in Python as load(..., items=)."
        )
    return columns


def _caps(requested: object, columns: Columns | None) -> tuple[Cap, ...]:
    limits = {} if requested is None else requested
    if not isinstance(limits, Mapping) or not all(
        isinstance(most, numbers.Integral) and int(most) > 0 for most in limits.values()
    ):
        raise RecPilotError(
            "cap gives a column the most items that may share a value, as in {'brand': 2}, and "
            f"not {requested!r:.80}."
        )
    return tuple(Cap(_catalogue("cap", columns)[str(name)], most) for name, most in limits.items())


def _boosts(requested: object, columns: Columns | None) -> list[Float[np.ndarray, "items"]]:
    weights = {} if requested is None else requested
    if not isinstance(weights, Mapping) or not all(
        isinstance(x, numbers.Real) and -MOST_BOOST <= float(x) <= MOST_BOOST
        for x in weights.values()
    ):
        raise RecPilotError(
            f"boost gives a column a weight from -{MOST_BOOST} to {MOST_BOOST}, as in "
            f"{{'margin': 0.25}}, and not {requested!r:.80}."
        )
    return [x * _catalogue("boost", columns)[str(name)].boost for name, x in weights.items()]


def barred_bits(
    filters: Sequence[ResolvedFilters], rows: int, first_item: int, items: int
) -> Int[np.ndarray, "words tokens"]:
    """Returns the filters as the kernels' `Bits`. A row with no filters may name any item."""
    bits = np.zeros((ceil_div(rows, WORD), first_item + items), np.uint32)
    for row, own in enumerate(filters):
        word, bit = bits[row // WORD, first_item:], np.uint32(1 << row % WORD)
        word[own.unlisted] |= bit
        if own.rescales:
            if own.allowed is not None:
                word |= ~own.allowed * bit
            word[own.deny] |= bit
    return bits.view(np.int32)
