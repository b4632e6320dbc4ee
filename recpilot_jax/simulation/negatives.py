"""Negative sampling, which draws items that a user never interacted with."""

import numpy as np

from recpilot_jax.simulation.world import Numbers, Part, World


class NegativeSampler:
    """Samples a user's negative items, uniformly or matched in popularity."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self._world, self._rng = world, rng
        # Shoppers are fitted to these counts, so matching on them leaves no hint in popularity.
        self._counts = world.counts(world.parts[Part.SHOPPER])[: world.logged_items]
        self._order = np.lexsort((rng.random(world.logged_items), self._counts))

    def at_random(self, user: int, count: int) -> Numbers:
        """Draws up to `count` distinct items that the user never interacted with, uniformly."""
        negatives = self._negatives(user)
        return self._rng.choice(negatives, min(count, len(negatives)), replace=False)

    def as_popular(self, user: int, items: Numbers) -> Numbers:
        """Draws for each of `items` an item of similar popularity that the user never touched."""
        negatives = self._negatives(user)
        if not len(negatives):
            return negatives
        counts, wanted = self._counts[negatives], self._counts[items]
        above = counts.searchsorted(wanted).clip(max=len(negatives) - 1)
        below = (above - 1).clip(0)
        nearest = counts[np.where(counts[above] - wanted <= wanted - counts[below], above, below)]
        first, stop = (counts.searchsorted(nearest, side) for side in ("left", "right"))
        return negatives[self._rng.integers(first, stop)]

    def _negatives(self, user: int) -> Numbers:
        """Returns the logged items that the user never interacted with, the least popular first."""
        return self._order[~np.isin(self._order, self._world.pairs.of(user).item, kind="table")]
