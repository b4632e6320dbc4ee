"""The paper's four rewards."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import ItemSets
from recpilot_jax.kernels.max_sim import max_sim
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.item_rows import STATISTICS
from recpilot_jax.policy.network import PolicySpec
from recpilot_jax.policy.sampling import last_item_position
from recpilot_jax.policy.tokens import EOS, PAD

LENGTH_DECAY = 0.2

Sessions = Int[Array, "B G T"]
Reward = Float[Array, "B G"]


def last_item(sessions: Sessions, first_item: int) -> Int[Array, "B G"]:
    position = last_item_position(sessions, first_item)
    return jnp.take_along_axis(sessions, position[..., None], -1)[..., 0]


def outcome_reward(sessions: Sessions, batch: Batch, first_item: int) -> Reward:
    """Returns 1 if the session's last item is one that the user really bought, and otherwise 0."""
    same = last_item(sessions, first_item)[..., None] == batch.session_items[:, None]
    return (same & batch.bought[:, None]).any(-1).astype(jnp.float32)


def process_reward(
    sessions: Sessions, items: Int[Array, "B S"], table: Float[Array, "V E"], spec: PolicySpec
) -> Reward:
    """Returns the Max-Sim between each session's items and those of the true session."""
    first_item = spec.tokens.first_item
    sets = ItemSets(sessions, sessions >= first_item, items, items >= first_item)
    directions = table.shape[1] - STATISTICS * spec.config.copy_head
    if spec.item_shards > 1:
        return sets.max_sim(table, directions, spec.shards)
    return max_sim(table, sets, spec.kernels.max_sim, directions)


def length_reward(sessions: Sessions, target: Int[Array, "B T"]) -> Reward:
    """Returns a reward that decays from 1 with the difference from the true session's length."""
    return jnp.exp(-LENGTH_DECAY * jnp.abs(_length(sessions) - _length(target)[:, None]))


def format_reward(sessions: Sessions, grammar: Grammar) -> Reward:
    """Returns -1 for two actions in a row, or an opening purchase where no real session has one."""
    is_action = grammar.is_action(sessions)
    broken = (is_action[..., 1:] & is_action[..., :-1]).any(-1)
    if not grammar.opens_with_purchase:
        broken |= sessions[..., 0] == grammar.tokens.purchase
    return jnp.where(broken, -1.0, 0.0)


def reward_parts(
    sessions: Sessions, batch: Batch, table: Float[Array, "V E"], spec: PolicySpec
) -> dict[str, Reward]:
    items, first_item = jnp.asarray(batch.session_items), spec.tokens.first_item
    return {
        "outcome": outcome_reward(sessions, batch, first_item),
        "process": process_reward(sessions, items, table, spec),
        "length": length_reward(sessions, jnp.asarray(batch.target)),
        "format": format_reward(sessions, spec.grammar),
    }


def _length(sessions: Int[Array, "*shape T"]) -> Int[Array, "*shape"]:
    return ((sessions != PAD) & (sessions != EOS)).sum(-1)
