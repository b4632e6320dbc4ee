"""Negative sampling, which draws items that a user never interacted with."""

import numpy as np

from recpilot_jax.simulation.world import Numbers, Part, World


class Others:
    """Samples a user's negative items, uniformly or matched in popularity."""

    def __init__(self, world: World, chance: np.random.Generator) -> None:
        self._world, self._chance = world, chance
        # Match on the counts that the shoppers are fitted to, so popularity gives them no clue.
        self._counts = world.counts(world.parts[Part.SHOPPER])[: world.logged_items]
        self._order = np.lexsort((chance.random(world.logged_items), self._counts))

    def at_random(self, user: int, count: int) -> Numbers:
        """Draws `count` different negatives uniformly, or all of them if there are fewer."""
        unmet = self._unmet(user)
        return self._chance.choice(unmet, min(count, len(unmet)), replace=False)

    def as_popular(self, user: int, items: Numbers) -> Numbers:
        """Draws one negative for each item, among those nearest to it in popularity."""
        unmet = self._unmet(user)
        if not len(unmet):
            return unmet
        counts, wanted = self._counts[unmet], self._counts[items]
        above = counts.searchsorted(wanted).clip(max=len(unmet) - 1)
        below = (above - 1).clip(0)
        nearest = counts[np.where(counts[above] - wanted <= wanted - counts[below], above, below)]
        first, stop = (counts.searchsorted(nearest, side) for side in ("left", "right"))
        return unmet[self._chance.integers(first, stop)]

    def _unmet(self, user: int) -> Numbers:
        """Returns the logged items that the user never interacted with, the least popular first."""
        return self._order[~np.isin(self._order, self._world.pairs.of(user).item, kind="table")]
