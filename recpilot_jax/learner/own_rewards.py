"""Rewards that users write. `Items` and `Sessions` are what such a reward is given."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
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
_FINGERPRINT_BINS = 256


class Items(NamedTuple):
    """The run's items, actions and catalogue, from which a reward builds its lookup tables."""

    ids: Sequence[str]
    """An item's number is its place here."""
    actions: Sequence[str]
    catalogue: Mapping[str, Mapping[str, str | None]]
    """Each listed item's fields, as text."""

    def numbers(self, column: str) -> Float[Array, "items"]:
        """Returns a column of the catalogue by item number, with 0 where an item has no value."""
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
    """The sessions that a reward scores: G simulated ones for each of B histories."""

    items: Int[Array, "B G T"]
    """Item numbers in order, with -1 at the places that hold no item."""
    actions: Int[Array, "B G T"]
    """The place among the actions of what is done to each of those items, or -1."""
    last_item: Int[Array, "B G"]
    hit: Bool[Array, "B G"]
    """Whether the last item was really bought."""


RewardFunction = Callable[[Items], Callable[[Sessions], Reward]]
"""What a user writes: it is given the items once, and returns a function that scores sessions."""


def load_rewards(
    weights: Mapping[str, float],
    items: Items,
    grammar: Grammar,
    functions: Mapping[str, RewardFunction] | None = None,
) -> OwnReward:
    """Returns the weighted sum of the named rewards. A name not among `functions` is imported.

    Each reward is first tried on every item, so that a faulty one fails before any training.
    """
    rewards, trial = {}, _one_purchase_of_each(items, grammar)
    for name in weights:
        with _blaming(name):
            rewards[name] = ((functions or {}).get(name) or pkgutil.resolve_name(name))(items)
            earned = np.asarray(jax.jit(rewards[name])(trial), np.float32)
        require(
            earned.shape == trial.hit.shape,
            f"The reward {name} must have the shape of `sessions.hit`.",
        )
        if len(faulty := np.asarray(trial.last_item)[~np.isfinite(earned)]):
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


def reward_fingerprint(function: RewardFunction, items: Items, grammar: Grammar) -> list[float]:
    """Returns figures by which an edit of a reward shows.

    They are what it gives to some fixed random sessions, and to a purchase of each item, summed
    into bins. Its source would not do, since a function also depends on the variables around it.
    """
    random, shape = np.random.RandomState(0), (8, 8, grammar.length)  # This stream never changes.
    last = random.randint(1, grammar.length, (*shape[:2], 1))
    present = (np.arange(grammar.length) <= last) & (np.arange(grammar.length) > 0)
    named = np.where(present, random.randint(len(items.ids), size=shape), -1)
    actions = np.where(present, random.randint(len(items.actions), size=shape), -1)
    np.put_along_axis(actions, last, len(items.actions) - 1, -1)
    last_item, hit = np.take_along_axis(named, last, -1)[..., 0], random.rand(*shape[:2]) < 0.5
    reward = jax.jit(function(items))
    earned = np.ravel(reward(Sessions(*map(jnp.asarray, (named, actions, last_item, hit)))))
    by_item = np.ravel(reward(_one_purchase_of_each(items, grammar))).astype(float)
    binned = np.bincount(np.arange(len(by_item)) % _FINGERPRINT_BINS, by_item)
    return np.nan_to_num(np.concatenate([earned.astype(float), binned])).tolist()


def _one_purchase_of_each(items: Items, grammar: Grammar) -> Sessions:
    last = np.resize(np.arange(len(items.ids)), (-(-len(items.ids) // 8), 8))
    named = jnp.where(jnp.arange(grammar.length) == 1, last[..., None], -1)
    bought = jnp.where(named < 0, -1, len(items.actions) - 1)
    return Sessions(named, bought, jnp.asarray(last), jnp.ones(last.shape, bool))


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Turns any error of the user's code into one that names their reward."""
    try:
        yield
    except RecPilotError as error:
        raise RecPilotError(f"The reward {name} failed. {error}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise RecPilotError(f"The reward {name} failed with {cause}") from error


def purchases(items: Int[Array, "B K"], grammar: Grammar) -> Int[Array, "B K T"]:
    """Returns, for each item token, the session that buys it and ends."""
    sessions = jnp.full((*items.shape, grammar.length), PAD)
    return (
        sessions.at[..., 0].set(grammar.tokens.purchase).at[..., 1].set(items).at[..., 2].set(EOS)
    )
