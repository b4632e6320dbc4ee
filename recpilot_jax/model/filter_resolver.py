"""Validates a request's filters, and resolves their ids and conditions to a model's items."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.columns import Columns
from recpilot_jax.data.reading.conditions import comparisons
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.api_types import Time
from recpilot_jax.model.card import Card
from recpilot_jax.model.context import RequestContext
from recpilot_jax.model.filters import Filters, ResolvedFilters, as_mask
from recpilot_jax.model.item_index import NO_ITEMS, ItemIndex, Items
from recpilot_jax.model.ranking import Cap

LONGEST_LIST, MOST_SCORED, MOST_BOOST = 1000, 5000, 100
_SWITCHES = "deny_bought", "deny_seen", "only_seen", "lists_only", "reasons"


@dataclasses.dataclass(frozen=True)
class FilterResolver:
    """Turns a request's filters, given as ids and conditions, into one model's item indices."""

    card: Card
    index: ItemIndex
    unlisted: Items
    """The items that are not on sale."""
    columns: Columns | None = None

    def resolve(
        self, requested: Filters, base: ResolvedFilters | None = None, most_k: int = 0
    ) -> ResolvedFilters:
        """Resolves a request's filters on top of any `base`, such as a service's own filters.

        An item must pass both. The request's k, at most `most_k`, replaces that of `base`.
        """
        base = base or ResolvedFilters(self.card.candidates.k, unlisted=self.unlisted)
        in_session = base.context.in_session or requested.in_session
        context = RequestContext.parse(self.card, in_session, requested.now)
        k = base.k if requested.k is None else requested.k
        most_k = most_k or max(LONGEST_LIST, self.card.most_k)
        if not isinstance(k, numbers.Integral) or not 1 <= k <= most_k:
            raise RecPilotError(f"k must be a whole number from 1 to {most_k:,}, not {k!r:.40}.")
        on: dict[str, Any] = {x: getattr(base, x) or bool(getattr(requested, x)) for x in _SWITCHES}
        filters = base._replace(k=int(k), unknown=(), context=context, **on)
        require(not (on["deny_seen"] and on["only_seen"]), "deny_seen and only_seen leave no item.")
        if requested.allow is not None:
            filters = self._allowing(filters, requested.allow)
        if requested.deny is not None:
            filters = self._denying(filters, requested.deny)
        for comparison in comparisons(requested.where):
            filters = filters.within(self._catalogue("where").passing(comparison))
        for boost in self._boosts(requested.boost):
            filters = filters._replace(
                boost=boost + (0 if filters.boost is None else filters.boost)
            )
        return filters._replace(caps=filters.caps + self._caps(requested.cap))

    def for_scoring(
        self, items: object, in_session: bool = False, now: Time | None = None
    ) -> ResolvedFilters:
        """Returns filters that rank only `items`, without renormalising their scores."""
        listed = self.index.listed("items", items)
        longest = max(len(listed.of(user)) for user in listed.by_user or [""])
        require(longest <= MOST_SCORED, f"At most {MOST_SCORED:,} items are scored for a user.")
        filters = self.resolve(Filters(in_session=in_session, now=now, lists_only=True))
        return filters._replace(
            k=max(longest, 1), allow_by_user=listed, unknown=tuple(listed.unknown), rescales=False
        )

    def _allowing(self, filters: ResolvedFilters, ids: object) -> ResolvedFilters:
        listed = self.index.listed("allow", ids)
        example = f" Its first is {listed.unknown[0]!r:.80}." if listed.unknown else ""
        require(listed.has_items, f"The allow list has no item that the model knows.{example}")
        filters = filters._replace(unknown=tuple(listed.unknown))
        if listed.by_user is not None:
            return filters._replace(allow_by_user=listed)
        return filters.within(as_mask(listed.shared, len(self.index)))

    def _denying(self, filters: ResolvedFilters, ids: object) -> ResolvedFilters:
        listed = self.index.listed("deny", ids)
        if listed.by_user is not None:
            filters = filters._replace(deny_by_user=listed._replace(shared=NO_ITEMS))
        unknown = tuple(dict.fromkeys([*filters.unknown, *listed.unknown]))
        return filters._replace(deny=np.concatenate([filters.deny, listed.shared]), unknown=unknown)

    def _catalogue(self, keyword: str) -> Columns:
        if self.columns is None:
            raise RecPilotError(
                f"{keyword} reads the catalogue. Give --items, or in Python load(..., items=)."
            )
        return self.columns

    def _caps(self, requested: object) -> tuple[Cap, ...]:
        limits = {} if requested is None else requested
        if not isinstance(limits, Mapping) or not all(
            isinstance(most, numbers.Integral) and int(most) > 0 for most in limits.values()
        ):
            raise RecPilotError(
                "cap maps a column to the most items that may share a value, as in {'brand': 2}, "
                f"and cannot be {requested!r:.80}."
            )
        return tuple(Cap(self._catalogue("cap")[str(name)], most) for name, most in limits.items())

    def _boosts(self, requested: object) -> list[Float[np.ndarray, "items"]]:
        weights = {} if requested is None else requested
        if not isinstance(weights, Mapping) or not all(
            isinstance(x, numbers.Real) and -MOST_BOOST <= float(x) <= MOST_BOOST
            for x in weights.values()
        ):
            raise RecPilotError(
                f"boost gives a column a weight from -{MOST_BOOST} to {MOST_BOOST}, as in "
                f"{{'margin': 0.25}}, and cannot be {requested!r:.80}."
            )
        return [x * self._catalogue("boost")[str(name)].boost for name, x in weights.items()]
