"""Features of each step (event) of a history: running counts for its user and for its item.

A small transformer is slow to learn counting, so the counts are computed for it. Being running
sums, they hold nothing of what comes after their step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.tokens import Tokens


class StepFeatures(NamedTuple):
    """The count features of each event in a batch of histories, and links between the events."""

    is_item: Bool[Array, "*B L"]
    """Whether a position holds an item, and not padding or the token that starts a user."""
    user_start: Int[Array, "*B L"]
    visit: Int[Array, "*B L"]
    """The running number of each event's session within its packed sequence."""
    is_new: Bool[Array, "*B L"]
    """Whether each event is its user's first on that item."""
    superseded_at: Int[Array, "*B L"]
    """The position of the user's next event on the same item, or the length L if there is none."""
    features: Float[Array, "*B L F"]
    """Each event's count features, scaled to near 0. Stored weights depend on their order."""


def step_features(history: OrderedHistory, tokens: Tokens, hyper: Hyperparameters) -> StepFeatures:
    return jax.vmap(lambda row: _of_one_row(row, tokens, hyper))(history)


def step_feature_count(tokens: Tokens, hyper: Hyperparameters) -> int:
    empty = OrderedHistory.empty(1, 2, 0)
    return jax.eval_shape(lambda rows: step_features(rows, tokens, hyper), empty).features.shape[-1]


def _of_one_row(row: OrderedHistory, vocabulary: Tokens, hyper: Hyperparameters) -> StepFeatures:
    tokens, action, repeats, age, opens = map(jnp.asarray, row[:5])
    is_item, place = tokens >= vocabulary.first_item, jnp.arange(tokens.size)
    user_start = lax.cummax(jnp.where(is_item, 0, place))
    session_start, visit = lax.cummax(jnp.where(opens > 0, place, 0)), opens.cumsum()
    previous, superseded_at = _neighbours(tokens, user_start)
    is_new = previous == place
    days_apart, visits_apart = age[previous] - age, visit - visit[previous]

    by_day = jnp.exp2(-days_apart[:, None] / jnp.array([*hyper.day_half_lives, jnp.inf]))
    is_action = action[:, None] == jnp.arange(vocabulary.num_actions)
    counted: list[tuple[ArrayLike, ArrayLike]] = [
        (1, jnp.exp2(-visits_apart[:, None] / jnp.array(hyper.visit_half_lives))),
        (1, by_day),
        (repeats[:, None], by_day),
        *((is_action, jnp.exp2(-days_apart[:, None] / life)) for life in hyper.action_half_lives),
        (jnp.stack([days_apart, visits_apart, is_new | (visits_apart > 0)], -1), 1.0),
    ]
    values, decays = zip(*(jnp.broadcast_arrays(*pair) for pair in counted), strict=True)
    sums = _running_sums(jnp.hstack(values, dtype=jnp.float32), jnp.hstack(decays), previous)
    decayed, (days_known, visits_known, item_visits) = sums[:, :-3], sums[:, -3:].T

    def since(start: Int[Array, "L"], flags: Array) -> Array:
        total = flags.cumsum()
        return total - (total - flags)[start]

    bought, follows_item = is_item & is_action[:, -1], (place > 0) & jnp.roll(is_item, 1)
    steps, visits = since(user_start, is_item * 1), visit - visit[user_start]
    days_before = jnp.where(follows_item, jnp.roll(age, 1) - age, 0) * is_item
    of_item = [
        repeats,
        days_apart,
        visits_apart,
        days_known,
        item_visits,
        days_known / jnp.maximum(item_visits - 1, 1),
        visits_known / jnp.maximum(item_visits - 1, 1),
    ]
    of_user = [
        steps,
        visits,
        since(user_start, bought * 1),
        since(user_start, days_before),
        steps / jnp.maximum(since(user_start, (is_item & is_new) * 1), 1),
        days_before[session_start],
        place - session_start,
        since(session_start, bought * 1),
    ]
    amounts = 0.7 * jnp.log(1 + jnp.maximum(jnp.stack(of_item + of_user, -1), 0)) - 0.5
    flags = jnp.column_stack([is_action, is_new, jnp.ones(place.size)])
    features = jnp.hstack([jnp.log(decayed + 0.1), amounts, flags]) * is_item[:, None]
    return StepFeatures(is_item, user_start, visit, is_new, superseded_at, features)


def _neighbours(
    tokens: Int[Array, "L"], user_start: Int[Array, "L"]
) -> tuple[Int[Array, "L"], Int[Array, "L"]]:
    """Returns the positions of each event's previous and next event with its user and item.

    With no previous one it gives the event's own position, and with no next one the length L.
    """
    place = jnp.arange(tokens.size)
    by_item, order = lax.sort((tokens, place), num_keys=1)
    before = jnp.roll(order, 1)
    repeated = (place > 0) & (by_item == jnp.roll(by_item, 1)) & (before >= user_start[order])
    earlier = jnp.where(repeated, before, order)
    later = jnp.where(jnp.roll(repeated, -1), jnp.roll(order, -1), place.size)
    return place.at[order].set(earlier), place.at[order].set(later)


def _running_sums(
    values: Float[Array, "L F"], decays: Float[Array, "L F"], previous: Int[Array, "L"]
) -> Float[Array, "L F"]:
    """Computes decayed counts, `sums = values + decays * sums[previous]`, by pointer doubling."""

    def double(_: int, chain: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sums, decay, back = chain
        return sums + decay * sums[back], decay * decay[back], back[back]

    has_previous = previous != jnp.arange(previous.size)
    start = values, decays * has_previous[:, None], previous
    last = previous.size - 1  # In an export it is symbolic.
    doublings = last.bit_length() if isinstance(last, int) else 32 - lax.clz(jnp.int32(last))
    return lax.fori_loop(0, doublings, double, start)[0]
