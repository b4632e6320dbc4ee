"""Computes Agent4Rec's three traits of a user: activity, conformity and diversity."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.simulation.world import Numbers, Part, World


class ShopperTraits(NamedTuple):
    """Every user's level in each trait: 0 for low, 1 for medium and 2 for high."""

    activity: Numbers
    conformity: Numbers
    """How closely the user's ratings follow the items' mean ratings."""
    diversity: Numbers


def traits_of(world: World) -> ShopperTraits:
    pairs, eligible = world.parts[Part.SHOPPER], world.members(None)

    def tiers(amounts: Float[np.ndarray, "users"], *cuts: int) -> Numbers:
        return np.digitize(amounts, np.percentile(amounts[eligible], cuts), right=True)

    seen = world.matrix(pairs)
    item_means = world.matrix(pairs, pairs.rating).sum(0) / seen.sum(0).clip(1)
    gaps = world.matrix(pairs, (pairs.rating - item_means[pairs.item]) ** 2).sum(1)
    by_tag = -np.sort(-(seen @ world.has_tag), axis=1).cumsum(1)
    return ShopperTraits(
        tiers(seen.sum(1), 60, 90),
        2 - tiers(gaps / seen.sum(1).clip(1), 25, 80),
        tiers((by_tag < 0.8 * by_tag[:, -1:]).sum(1), 33, 66),
    )
