"""Makes any recommender follow a shopper's instruction."""

import dataclasses
from collections.abc import Sequence

from recpilot_jax.simulation.recommenders.base import PageRecommender, Request
from recpilot_jax.simulation.recommenders.constraints import Constraints

DEEPEST = 100
"""The number of items asked for under an instruction, in case a recommender ignores `allow`."""


class Following:
    """Wraps a recommender, and restricts its lists to the items that meet each instruction.

    If no unseen item meets an instruction, the recommender's own list is kept.
    """

    def __init__(self, inner: PageRecommender, constraints: Constraints) -> None:
        self._inner, self._constraints = inner, constraints

    def recommend(self, requests: Sequence[Request]) -> list[list[str]]:
        asked = list(map(self._narrowed, requests))
        return list(map(_meeting, asked, self._inner.recommend(asked)))

    def _narrowed(self, request: Request) -> Request:
        if not request.instruction:
            return request
        mask = self._constraints.read(request.instruction, request.complained_of)
        if mask is None or mask.sum() == mask[list(request.seen)].sum():
            return request
        return dataclasses.replace(request, permitted=mask, k=DEEPEST)


def _meeting(request: Request, items: Sequence[str]) -> list[str]:
    """Filters a list by the request's mask. Unknown ids are kept, so that `ask` reports them."""
    if (permitted := request.permitted) is None:
        return list(items)
    numbers = request.world.item_numbers
    kept = [item for item in items if item not in numbers or permitted[numbers[item]]]
    return kept or list(items)
