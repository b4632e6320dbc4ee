"""A long history as a few slots: one for each item that matters, with counts that describe it.

Counting is what a small transformer is slow to learn, and it lets the encoder's cost stay the same
however long the history is.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.tokens import PAD

DAYS = (1, 3, 10, 30, 90, jnp.inf)
VISITS = (2, 8, 32)
"""Half-lives. A visit is a day with any event."""


class HistoryFeatures(NamedTuple):
    tokens: Int[Array, "*B M"]
    """Distinct items, the most frequent and recent first; then PAD."""
    features: Float[Array, "*B M F"]
    """Each is within a few units of 0."""


def feature_count(actions: int) -> int:
    return 2 * len(DAYS) + 2 * len(VISITS) + 2 * actions + 14


def history_features(history: History, slots: int, actions: int) -> HistoryFeatures:
    slots = min(slots, history.tokens.shape[1])
    one = functools.partial(_features_of_one, slots=slots, actions=actions)
    return jax.vmap(one)(*map(jnp.asarray, history))


def _features_of_one(
    tokens: Int[Array, "L"],
    action: Int[Array, "L"],
    repeats: Int[Array, "L"],
    age: Int[Array, "L"],
    slots: int,
    actions: int,
) -> HistoryFeatures:
    present, place = tokens != PAD, jnp.arange(len(tokens))
    steps_ago = jnp.maximum(present.sum() - 1 - place, 0)
    ends_visit = present & ((age != jnp.roll(age, -1)) | (steps_ago == 0))
    visits_ago = jnp.maximum(ends_visit.sum() - ends_visit.cumsum() + ends_visit - 1, 0)

    # Each step is filed under the place where its item last stands.
    in_order, order = lax.sort((tokens, place), num_keys=1)
    is_last = jnp.append(in_order[1:] != in_order[:-1], True)
    last = (
        jnp.zeros_like(place)
        .at[order]
        .set(order[lax.cummin(jnp.where(is_last, place, len(place)), reverse=True)])
    )

    def by_item(values: Float[Array, "L ..."]) -> Float[Array, "L ..."]:
        return jax.ops.segment_sum(values, last, len(last))

    worth = by_item(present * jnp.sqrt(jnp.maximum(repeats, 1) / (1 + steps_ago)))
    worth, kept = lax.top_k(worth, slots)

    by_day = jnp.exp2(-age[:, None] / jnp.array(DAYS))
    by_visit = jnp.exp2(-visits_ago[:, None] / jnp.array(VISITS))
    is_action = action[:, None] == jnp.arange(actions)
    weights = [by_visit, by_day, by_day * repeats[:, None]]
    weights += [is_action * by_day[:, 1:2], is_action * by_day[:, -2:-1]]
    totals = by_item(jnp.concatenate(weights, -1))[kept]
    per_visit = totals[:, : len(VISITS)] / (1 + (ends_visit[:, None] * by_visit).sum(0))

    count, first = (
        totals[:, len(VISITS) + len(DAYS) - 1],
        jnp.zeros_like(age).at[last].max(age)[kept],
    )
    gap = jnp.maximum(first - age[kept], 0) / jnp.maximum(count - 1, 1)
    of_item = [
        age[kept],
        visits_ago[kept],
        steps_ago[kept],
        first,
        gap,
        age[kept] / (gap + 1),
        count > 1,
    ]
    bought, today = present & (action == actions - 1), present & (age == 0)
    of_user = [x.sum() for x in (present, ends_visit, bought, today, bought & today)]
    of_user += [age[0], present.sum() / jnp.maximum((present & (last == place)).sum(), 1)]
    amounts = jnp.stack(jnp.broadcast_arrays(*of_item, *of_user), -1)

    features = jnp.log(totals + 0.1), jnp.log(per_visit + 0.01) + 2, 0.7 * jnp.log1p(amounts) - 1
    return HistoryFeatures(jnp.where(worth > 0, tokens[kept], PAD), jnp.concatenate(features, -1))
