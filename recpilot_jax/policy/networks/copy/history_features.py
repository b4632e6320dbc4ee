"""History features: a long history as a few slots, each an item with counts that describe it.

A small transformer is slow to learn counting, so the counts are computed for it. The fixed number
of slots also keeps the encoder's cost the same however long the history is.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.tokens import PAD

DAYS = (1, 3, 10, 30, 90, jnp.inf)
"""The half-lives, in days, of decayed counts of events. An infinite one gives the plain count."""
ACTION_DAYS = (3, 90)
"""The half-lives, in days, of the counts that are kept for each action type on its own."""
VISITS = (2, 8, 32)
"""The half-lives, in visits, of decayed counts of events. A visit is a day with any event."""


class HistoryFeatures(NamedTuple):
    """A summary of each history: M of its distinct items, each with F count features."""

    tokens: Int[Array, "*B M"]
    """The history's distinct items, the most frequent and recent first, padded with PAD."""
    features: Float[Array, "*B M F"]
    """Each item's count features, in the order of `feature_names`, and scaled to near 0."""


class _ItemFeatures(NamedTuple):
    """Features that say when the user interacted with each distinct item of their history."""

    days_since_last: Array
    visits_since_last: Array
    steps_since_last: Array
    days_since_first: Array
    mean_gap_days: Array
    gaps_since_last: Array
    """The days since the item's last event, over its mean gap. At about 1 it is due again."""
    is_repeated: Array


class _UserFeatures(NamedTuple):
    """Features of a user's whole history, which are appended to those of each of its items."""

    steps: Array
    visits: Array
    purchases: Array
    steps_on_last_day: Array
    purchases_on_last_day: Array
    history_days: Array
    steps_per_item: Array


def feature_names(actions: int) -> list[str]:
    """Names the count features of a history's item, in the order that stored weights need."""
    return [
        *(f"item_steps/{life}_visits" for life in VISITS),
        *(f"item_steps/{life}_days" for life in DAYS),
        *(f"item_events/{life}_days" for life in DAYS),
        *(f"item_action_{action}/{life}_days" for life in ACTION_DAYS for action in range(actions)),
        *(f"item_steps_per_visit/{life}_visits" for life in VISITS),
        *_ItemFeatures._fields,
        *_UserFeatures._fields,
    ]


def feature_count(actions: int) -> int:
    return len(feature_names(actions))


def history_features(history: History, slots: int, actions: int) -> HistoryFeatures:
    """Picks up to `slots` items of each history, and computes their features."""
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

    # Steps are grouped by item: `last` is the position of the latest step on the same item.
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

    # One segment sum computes every decayed count.
    weights = [by_visit, by_day, by_day * repeats[:, None]]
    weights += [is_action * by_day[:, DAYS.index(life), None] for life in ACTION_DAYS]
    decayed = by_item(jnp.concatenate(weights, -1))[kept]
    ends = list(itertools.accumulate(weight.shape[1] for weight in weights))
    steps_by_visit, steps_by_day, *_ = jnp.split(decayed, ends[:-1], -1)
    per_visit = steps_by_visit / (1 + (ends_visit[:, None] * by_visit).sum(0))

    item_steps = steps_by_day[:, DAYS.index(jnp.inf)]
    first_age = jnp.zeros_like(age).at[last].max(age)[kept]
    gap = jnp.maximum(first_age - age[kept], 0) / jnp.maximum(item_steps - 1, 1)
    of_item = _ItemFeatures(
        days_since_last=age[kept],
        visits_since_last=visits_ago[kept],
        steps_since_last=steps_ago[kept],
        days_since_first=first_age,
        mean_gap_days=gap,
        gaps_since_last=age[kept] / (gap + 1),
        is_repeated=item_steps > 1,
    )
    bought, on_last_day = present & (action == actions - 1), present & (age == 0)
    of_user = _UserFeatures(
        steps=present.sum(),
        visits=ends_visit.sum(),
        purchases=bought.sum(),
        steps_on_last_day=on_last_day.sum(),
        purchases_on_last_day=(bought & on_last_day).sum(),
        history_days=age[0],
        steps_per_item=present.sum() / jnp.maximum((present & (last == place)).sum(), 1),
    )
    amounts = jnp.stack(jnp.broadcast_arrays(*of_item, *of_user), -1)

    features = jnp.log(decayed + 0.1), jnp.log(per_visit + 0.01) + 2, 0.7 * jnp.log1p(amounts) - 1
    return HistoryFeatures(jnp.where(worth > 0, tokens[kept], PAD), jnp.concatenate(features, -1))
