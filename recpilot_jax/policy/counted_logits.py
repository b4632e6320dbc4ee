"""A list's logits as a weighted sum of a network's logits and the counts' features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.policy.batch import at_places
from recpilot_jax.policy.count_features import FEATURES, Block, Candidates

NETWORK = FEATURES.index("network")
SHORTLIST_NEW, SHORTLIST_OWN = 100, 50
"""The weights are fitted on each user's best 100 new items and best 50 of their own."""


class CountedLogits(NamedTuple):
    """The logits of users' lists. Their candidates are the new items, and then their own."""

    candidates: Candidates
    ids: Int[Array, "B C"]
    logits: Float[Array, "B C"]
    hidden: Float[Array, "B E"]
    """The vector whose dot product with any other item's embedding is that item's logit."""
    network_hidden: Float[Array, "B E"]
    network_mass: Float[Array, "B 1"]
    """The log-sum-exp of the network's own logits of the candidates."""

    @property
    def at_network_mass(self) -> Float[Array, "B C"]:
        """The logits, shifted so that together the candidates are as likely as the network says."""
        return jnp.maximum(jax.nn.log_softmax(self.logits) + self.network_mass, MASKED)


def counted_logits(
    found: Candidates,
    weights: Float[Array, "B W"],
    hidden: Float[Array, "B E"],
    of_new: Float[Array, "B M"],
    of_own: Float[Array, "B L"],
) -> CountedLogits:
    """Adds the counts to a network's logits `of_new` and `of_own` items, and to its user vector.

    An item that is no candidate has only one feature, its network logit. So the user vector is only
    scaled, and orders those items as the network does.
    """
    ids = jnp.concatenate([found.new.ids, found.own.ids], 1)
    network = jnp.where(ids >= 0, jnp.concatenate([of_new, of_own], 1), MASKED)
    mass = jax.nn.logsumexp(network, 1, keepdims=True)
    found = Candidates._make(
        block._replace(parts=(own[..., None], *block.parts[1:]))
        for block, own in zip(found, (of_new - mass, jnp.maximum(of_own - mass, -1e3)), strict=True)
    )
    scale = weights[:, NETWORK, None]
    logits = jnp.where(ids >= 0, jnp.concatenate(found.logits(weights), 1) + scale * mass, MASKED)
    return CountedLogits(found, ids, logits, (scale * hidden).astype(hidden.dtype), hidden, mass)


def best_of(block: Block, logits: Float[Array, "B X"], count: int) -> tuple[Array, Array]:
    """Returns the tokens and features of the `count` candidates with the highest logits."""
    logits = jnp.where(block.ids >= 0, logits, MASKED)
    places = lax.top_k(logits, min(count, logits.shape[1]))[1]
    return at_places(block.ids, places), at_places(block.features, places)


def features_of(
    counted: CountedLogits,
    ids: Int[Array, "B K"],
    rows: Float[Array, "B K E"],
) -> Float[Array, "B K F"]:
    """Returns the features of new items, candidates or not, whose embeddings are `rows`."""
    new, features = counted.candidates.new, jnp.zeros((*ids.shape, len(FEATURES)))
    logits = (rows * counted.network_hidden[:, None]).sum(-1, dtype=jnp.float32)
    features = features.at[..., NETWORK].set(logits - counted.network_mass)
    is_same = ids[..., None] == new.ids[:, None]
    of_candidates = at_places(new.features, is_same.argmax(-1))
    return jnp.where(is_same.any(-1, keepdims=True), of_candidates, features)
