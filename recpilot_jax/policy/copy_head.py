"""The copy head, which scores the items that the history or the session has already named.

The logit of an item in the history is its popularity plus a learned term, which may be negative:
people buy groceries again, and do not rate a film twice. An item that the session has already named
gets further mass for that, as in a pointer network.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.item_rows import LOG_TOTAL, POPULARITY
from recpilot_jax.policy.layers import Dense, scores
from recpilot_jax.policy.tokens import FIRST_ACTION

REPEAT_PENALTY = 30.0
"""This is taken off the logit of an item already in the current run of one action, since no real
session names an item twice in a run.
"""


class Slots(NamedTuple):
    """The items of each history that can be copied, with their table rows and encoded features."""

    ids: Int[Array, "B M"]
    """Each slot's token, or -1 if the slot is empty."""
    rows: Float[Array, "B M E"]
    keys: Float[Array, "B M E"]


class Written(NamedTuple):
    """The tokens written so far: G sessions, each read only up to each of P positions."""

    sessions: Int[Array, "B G T"]
    positions: Int[Array, "#B #G P"]


def new_items(
    sessions: Int[Array, "B G T"], met: Int[Array, "B X"], first_item: int
) -> Int[Array, "B GT"]:
    """Lists once each item of a group's sessions that was not `met`, with -1 in other places."""
    tokens = lax.collapse(sessions, 1)
    earlier = jnp.tri(tokens.shape[1], k=-1, dtype=bool) & (tokens[..., None] == tokens[:, None])
    in_slots = (tokens[..., None] == met[:, None]).any(-1)
    return jnp.where((tokens >= first_item) & ~earlier.any(-1) & ~in_slots, tokens, -1)


class CopyHead(nnx.Module):
    """The layers that score table rows, history slots and the session's own items from a state."""

    def __init__(self, width: int, actions: int, rngs: nnx.Rngs, *, has_taste: bool) -> None:
        self.slot_query = Dense(width, width, rngs, scale=0.3 * width**-0.5)
        if has_taste:
            self.taste_query = Dense(width, width, rngs, scale=0.3 * width**-0.5)
        self.row_query = Dense(width, width, rngs, scale=0.1 * width**-0.5)
        self.gates = Dense(width, 2 + actions, rngs, scale=0.1)

    def query(self, states: Float[Array, "B R E"], slots: Slots) -> Float[Array, "B R E"]:
        """Returns the vector whose product with an item's table row is that item's logit.

        At initialisation it ranks like item-kNN, times popularity.
        """
        width, present = states.shape[-1], slots.ids[:, None] >= 0
        by_rank = -jnp.log(2.0 + jnp.arange(slots.ids.shape[1]))
        attention = scores(self.taste_query(states), slots.keys) + by_rank
        weights = jax.nn.softmax(jnp.where(present, attention, MASKED)) * present
        taste = (weights.astype(states.dtype) @ slots.rows) * (8 / width)
        query = (1 + self.gates(states)[..., :1]) * taste.at[..., POPULARITY].set(0)
        return (query + 0.3 * self.row_query(states)).at[..., POPULARITY].add(1)

    def slot_terms(self, states: Float[Array, "B R E"], slots: Slots) -> Float[Array, "B R M"]:
        """Returns the learned term that is added to the popularity of each slot's item."""
        return scores(self.slot_query(states), slots.keys) + 3 * self.gates(states)[..., 1:2]

    def with_mentions(
        self,
        logits: Float[Array, "B GP X"],
        ids: Int[Array, "B X"],
        states: Float[Array, "B GP E"],
        written: Written,
        grammar: Grammar,
    ) -> Float[Array, "B GP X"]:
        """Adds pointer mass to the items that the session has named, and penalises repeats in a
        run.
        """
        sessions, positions = written
        place = jnp.arange(sessions.shape[-1])
        before_BxGxPxT = place < positions[..., None]
        is_action = grammar.is_action(sessions)[:, :, None]
        run_start = jnp.where(is_action & before_BxGxPxT, place, 0).max(-1, keepdims=True)
        in_run = before_BxGxPxT & (place >= run_start)

        # A mention's weight depends on the action under which it was made.
        under_BxGxTxA = jax.nn.one_hot(
            grammar.runs(sessions) - FIRST_ACTION, grammar.tokens.num_actions
        )
        gates = self.gates(states)[..., 2:].astype(jnp.float32)
        weights = jnp.exp(jnp.minimum(3 * gates, 20)).reshape(*in_run.shape[:3], -1)
        weights = jnp.einsum("bgpa,bgta->bgpt", weights, under_BxGxTxA) * before_BxGxPxT
        names_BxGxTxX = (sessions[..., None] == ids[:, None, None]).astype(jnp.float32)
        mass, repeated = (lax.collapse(x @ names_BxGxTxX, 1, 3) for x in (weights, in_run * 1.0))
        pointed = jnp.where(mass > 0, jnp.log(jnp.maximum(mass, 1e-30)) + LOG_TOTAL, MASKED)
        return jnp.logaddexp(logits, pointed) - REPEAT_PENALTY * (repeated > 0)
