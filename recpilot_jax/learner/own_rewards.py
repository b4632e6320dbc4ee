"""Rewards that users write. `Items` and `Sessions` are what such a reward is given."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.rewards import Reward, last_item, outcome_reward
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD

OwnReward = Callable[[Int[Array, "B G T"], Batch], Reward]


class Items(NamedTuple):
    ids: Sequence[str]
    """An item's number is its place here."""
    actions: Sequence[str]
    catalogue: Mapping[str, Mapping[str, str | None]]
    """Each listed item's fields, as text."""

    def numbers(self, column: str) -> Float[Array, "items"]:
        """A column of the catalogue by item number, with 0 where an item has no value."""
        require(bool(self.catalogue), f"It needs a catalogue for {column!r}, so give --items.")
        columns = {name_key(name): name for name in next(iter(self.catalogue.values()))}
        require(
            name_key(column) in columns,
            f"The run has no catalogue with a column {column!r}. It has {list(columns.values())}.",
        )
        name, numbers = columns[name_key(column)], np.zeros(len(self.ids), np.float32)
        for place, item in enumerate(self.ids):
            value = self.catalogue.get(item, {}).get(name) or 0
            try:
                numbers[place] = value
            except ValueError:
                raise RecPilotError(f"The {name} of {item!r} is {value!r}, no number.") from None
        return jnp.asarray(numbers)


class Sessions(NamedTuple):
    """G simulated sessions for each of B histories."""

    items: Int[Array, "B G T"]
    """Item numbers in order, with -1 at the places that hold no item."""
    actions: Int[Array, "B G T"]
    """The place among the actions of what is done to each of those items, or -1."""
    last_item: Int[Array, "B G"]
    hit: Bool[Array, "B G"]
    """Whether the last item was really bought."""


def load_rewards(weights: Mapping[str, float], items: Items, grammar: Grammar) -> OwnReward:
    """The weighted sum of the named rewards. Each is tried on every item, to fail early."""
    rewards, last = {}, np.resize(np.arange(len(items.ids)), (-(-len(items.ids) // 8), 8))
    named = jnp.where(jnp.arange(grammar.length) == 1, last[..., None], -1)
    bought = jnp.where(named < 0, -1, len(items.actions) - 1)
    one_purchase = Sessions(named, bought, jnp.asarray(last), jnp.ones(last.shape, bool))
    for name in weights:
        try:
            rewards[name] = pkgutil.resolve_name(name)(items)
            earned = np.asarray(jax.jit(rewards[name])(one_purchase), np.float32)
        except RecPilotError as error:
            raise RecPilotError(f"The reward {name} failed. {error}") from error
        except Exception as error:  # It is the user's code, and may raise anything.
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise RecPilotError(f"The reward {name} failed with {cause}") from error
        require(
            earned.shape == last.shape, f"The reward {name} must have the shape of `sessions.hit`."
        )
        if len(faulty := last[~np.isfinite(earned)]):
            raise RecPilotError(f"The reward {name} is not finite for {items.ids[faulty[0]]!r}.")

    def total(tokens: Int[Array, "B G T"], batch: Batch) -> Reward:
        first_item = grammar.tokens.first_item
        is_item, runs = tokens >= first_item, jnp.maximum(grammar.runs(tokens) - FIRST_ACTION, 0)
        sessions = Sessions(
            jnp.where(is_item, tokens - first_item, -1),
            jnp.where(is_item, runs, -1),
            jnp.maximum(last_item(tokens, first_item) - first_item, -1),
            outcome_reward(tokens, batch, first_item) > 0,
        )
        return jnp.stack([weights[name] * rewards[name](sessions) for name in weights]).sum(0)

    return total


def purchases(items: Int[Array, "B K"], grammar: Grammar) -> Int[Array, "B K T"]:
    """For each item token, the session that buys it and ends."""
    sessions = jnp.full((*items.shape, grammar.length), PAD)
    return (
        sessions.at[..., 0].set(grammar.tokens.purchase).at[..., 1].set(items).at[..., 2].set(EOS)
    )
