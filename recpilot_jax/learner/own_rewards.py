"""Rewards that users write. `Items` and `Sessions` are what such a reward is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.head import Head, token_logits
from recpilot_jax.kernels.top_k import top_k
from recpilot_jax.learner.rewards import Reward, outcome_reward
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.losses import Mean
from recpilot_jax.policy.sampling import last_item
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD

LIKELIEST = 32
"""A custom reward's expected value under the ranking is taken over this many likeliest items."""


class Items(NamedTuple):
    """The run's items, actions and catalogue, from which a reward builds its lookup tables."""

    ids: Sequence[str]
    """The item ids. An item's number is its index in this list."""
    actions: Sequence[str]
    catalogue: Mapping[str, Mapping[str, str | None]]
    """Each catalogue item's fields as text, by item id and then by column name."""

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
                raise RecPilotError(f"The {name} of {item!r} is {value!r}, not a number.") from None
        return jnp.asarray(numbers)


class Sessions(NamedTuple):
    """The sessions that a reward scores: G simulated ones for each of B histories."""

    items: Int[Array, "B G T"]
    """Each session's item numbers in order, with -1 at the positions that hold no item."""
    actions: Int[Array, "B G T"]
    """The action on each item of `items`, as an index into `Items.actions`, or -1."""
    last_item: Int[Array, "B G"]
    hit: Bool[Array, "B G"]
    """Whether the user really bought the sampled session's last item."""


RewardFunction = Callable[[Items], Callable[[Sessions], Reward]]
"""A custom reward: it takes the catalogue once, and returns a function that scores sessions."""


class UserReward(NamedTuple):
    """One custom GRPO reward: its description, and its function bound to the run's items."""

    about: SteeredBy
    function: Callable[[Sessions], Reward]
    values: Float[np.ndarray, "items"] | None = None
    """The reward for buying each item alone. GRPO learns how much of it to add to the logits."""


class OwnRewards(NamedTuple):
    """A run's custom rewards, with the grammar that decodes sampled tokens into their input."""

    rewards: tuple[UserReward, ...]
    grammar: Grammar

    def parts(self, tokens: Int[Array, "B G T"], batch: Batch) -> dict[str, Reward]:
        """Returns each custom reward of the sampled sessions `tokens` by name, before weighting."""
        grammar, first_item = self.grammar, self.grammar.tokens.first_item
        is_item, runs = tokens >= first_item, jnp.maximum(grammar.runs(tokens) - FIRST_ACTION, 0)
        sessions = Sessions(
            jnp.where(is_item, tokens - first_item, -1),
            jnp.where(is_item, runs, -1),
            jnp.maximum(last_item(tokens, first_item) - first_item, -1),
            outcome_reward(tokens, batch, first_item) > 0,
        )
        return {own.about.name: own.function(sessions).astype(jnp.float32) for own in self.rewards}

    def weighted(self, parts: dict[str, Reward]) -> Reward:
        return jnp.stack([own.about.weight * parts[own.about.name] for own in self.rewards]).sum(0)

    def on_items(self) -> "OwnRewards | None":
        """Returns the custom rewards that depend only on a session's last item, or None."""
        some = tuple(own for own in self.rewards if own.about.kind == "item")
        return self._replace(rewards=some) if some else None


def purchases(items: Int[Array, "B K"], grammar: Grammar) -> Int[Array, "B K T"]:
    """Returns, for each item token, the session that buys it and ends."""
    sessions = jnp.full((*items.shape, grammar.length), PAD)
    return (
        sessions.at[..., 0].set(grammar.tokens.purchase).at[..., 1].set(items).at[..., 2].set(EOS)
    )


def expected_reward(spec: PolicySpec, head: Head, batch: Batch, own: OwnRewards) -> Mean:
    """Returns the expected custom reward under `head`, the softmax over a user's next purchase.

    Each of the likeliest items is scored as a session that buys it at once, and weighted by its
    probability among them.
    """
    offsets: Float[Array, "B 1"] = jnp.zeros(head.table_open.shape)
    count = min(LIKELIEST, spec.tokens.num_items)
    _, items = top_k(lax.stop_gradient(head), offsets, jnp.max, count, spec.kernels.top_k)
    logits = token_logits(head, items[:, None])[:, 0]
    shares = jnp.exp(logits - lax.stop_gradient(logits[:, :1]))
    rewards = own.weighted(own.parts(purchases(items, spec.grammar), batch))
    return Mean.of((shares * rewards).sum(-1) / shares.sum(-1), head.table_open[:, 0])
