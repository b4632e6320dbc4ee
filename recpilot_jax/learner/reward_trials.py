"""Checks of a user's reward function on random sessions, before any training."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.own_rewards import Items, RewardFunction, Sessions, UserReward
from recpilot_jax.policy.grammar import Grammar

_FINGERPRINT_BINS = 256
_RANDOM_GROUPS = 128


def tried(reward: UserReward, items: Items, grammar: Grammar) -> UserReward:
    """Refuses a reward that is constant or not finite, and finds its value for each item.

    A reward gets the kind `item` if every session earns what buying only its last item would.
    """
    function, actions = jax.jit(reward.function), len(items.actions)

    def earned(sessions: Sessions) -> np.ndarray:
        found = np.asarray(function(sessions), np.float32)
        require(found.shape == sessions.hit.shape, "It must have the shape of `sessions.hit`.")
        if len(faulty := np.argwhere(~np.isfinite(found))):
            named = [items.ids[x] for x in sessions.items[*faulty[0]].tolist() if x >= 0]
            what = repr(named[0]) if len(named) == 1 else f"a session of {len(named)} items"
            raise RecPilotError(f"It is not finite for {what}.")
        return found.ravel()

    by_item = earned(_one_purchase_of_each(items, grammar))[: len(items.ids)]
    long = _random_sessions(items, grammar, _RANDOM_GROUPS)
    of_long = earned(long)
    of_last = earned(_purchases(long.last_item, long.hit, actions, grammar))
    everything = np.concatenate([by_item, of_long, of_last])
    require(
        np.ptp(everything) > 1e-6 * np.abs(everything).max(),
        f"It is constant: every session that was tried earns {everything[0]:g}.",
    )
    if reward.values is not None:
        return reward
    kind = "item" if np.allclose(of_long, of_last, rtol=1e-5, atol=0) else reward.about.kind
    return UserReward(dataclasses.replace(reward.about, kind=kind), reward.function, by_item)


def reward_fingerprint(function: RewardFunction, items: Items, grammar: Grammar) -> list[float]:
    """Returns numbers that change if a reward function is edited.

    They are its values on fixed random sessions, and on a purchase of each item, summed into bins.
    A hash of its source would miss a change in the variables that the function closes over.
    """
    reward = jax.jit(function(items))
    earned = np.ravel(reward(_random_sessions(items, grammar, 8, room=grammar.length)))
    by_item = np.ravel(reward(_one_purchase_of_each(items, grammar))).astype(float)
    binned = np.bincount(np.arange(len(by_item)) % _FINGERPRINT_BINS, by_item)
    return np.nan_to_num(np.concatenate([earned.astype(float), binned])).tolist()


def _random_sessions(items: Items, grammar: Grammar, groups: int, room: int = 0) -> Sessions:
    """Returns random sessions to try a reward on, which end before position `room` if given."""
    random, shape = np.random.RandomState(0), (groups, 8, grammar.length)  # It never changes.
    last = random.randint(1, room or grammar.length - 1, (*shape[:2], 1))
    present = (np.arange(grammar.length) <= last) & (np.arange(grammar.length) > 0)
    named = np.where(present, random.randint(len(items.ids), size=shape), -1)
    actions = np.where(present, random.randint(len(items.actions), size=shape), -1)
    np.put_along_axis(actions, last, len(items.actions) - 1, -1)
    last_item, hit = np.take_along_axis(named, last, -1)[..., 0], random.rand(*shape[:2]) < 0.5
    return Sessions(*map(jnp.asarray, (named, actions, last_item, hit)))


def _one_purchase_of_each(items: Items, grammar: Grammar) -> Sessions:
    last = jnp.asarray(np.resize(np.arange(len(items.ids)), (-(-len(items.ids) // 8), 8)))
    return _purchases(last, jnp.ones(last.shape, bool), len(items.actions), grammar)


def _purchases(last: jax.Array, hit: jax.Array, actions: int, grammar: Grammar) -> Sessions:
    named = jnp.where(jnp.arange(grammar.length) == 1, last[..., None], -1)
    return Sessions(named, jnp.where(named < 0, -1, actions - 1), last, hit)
