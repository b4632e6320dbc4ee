"""GRPO's built-in rewards: the paper's four, and two for varied sessions of realistic length."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.backends.interface import ItemSets
from recpilot_jax.kernels.max_sim import max_sim
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.mesh import summed
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.sampling import last_item
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, PAD

LENGTH_DECAY = 0.2
PARTS = "outcome", "process", "length", "format"
WEIGHTS = {name: f"{name}_weight" for name in PARTS}
WEIGHTS |= {"distinct_endings": "distinct_weight", "steps": "mean_length_weight"}
"""The name of the `GrpoConfig` setting that weighs each built-in reward."""

Sessions = Int[Array, "B G T"]
Reward = Float[Array, "B G"]


def outcome_reward(sessions: Sessions, batch: Batch, first_item: int) -> Reward:
    """Returns 1 if the session's last item is one that the user really bought, and otherwise 0."""
    same = last_item(sessions, first_item)[..., None] == batch.session_items[:, None]
    return (same & batch.bought[:, None]).any(-1).astype(jnp.float32)


def basket_reward(sessions: Sessions, batch: Batch, grammar: Grammar) -> Reward:
    """Returns the F1 of the items that a session buys, against those that the user bought."""
    is_item = sessions >= grammar.tokens.first_item
    buys = is_item & (grammar.runs(sessions) == grammar.tokens.purchase)
    same = (sessions[..., None] == batch.session_items[:, None, None]) & buys[..., None]
    hits = (same.any(-2) & batch.bought[:, None]).sum(-1)
    return 2 * hits / jnp.maximum(buys.sum(-1) + batch.bought.sum(-1, keepdims=True), 1)


def process_reward(
    sessions: Sessions, items: Int[Array, "B S"], table: Float[Array, "V E"], spec: PolicySpec
) -> Reward:
    """Returns the mean, over a sampled session's items, of the best cosine with a true item."""
    first_item = spec.tokens.first_item
    sets = ItemSets(sessions, sessions >= first_item, items, items >= first_item)
    directions = len(range(table.shape[1])[spec.traits.direction])
    if spec.item_shards > 1:
        return sets.max_sim(table, directions, spec.shards)
    return max_sim(table, sets, spec.kernels.max_sim, directions)


def length_reward(sessions: Sessions, target: Int[Array, "B T"]) -> Reward:
    """Returns a reward that decays from 1 with the difference from the true session's length.

    It pulls every session to the commonest length, which is short, so the default leaves it out.
    """
    return jnp.exp(-LENGTH_DECAY * jnp.abs(_length(sessions) - _length(target)[:, None]))


def format_reward(sessions: Sessions, grammar: Grammar) -> Reward:
    """Returns -1 for two action tokens in a row or a forbidden opening purchase, or else 0."""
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


def group_measures(sessions: Sessions, first_item: int) -> dict[str, Reward]:
    """Returns each sampled session's item count, and 1 / how many in its group end in its item."""
    endings = last_item(sessions, first_item)
    sharing = (endings[..., None] == endings[:, None]).sum(-1)
    return {"distinct_endings": 1 / sharing, "steps": (sessions >= first_item).sum(-1) * 1.0}


def lifelike_reward(
    config: GrpoConfig,
    measures: dict[str, Reward],
    real_steps: Int[Array, "B"],
    live: Bool[Array, "B"],
    distinct_share: float,
) -> Reward:
    """Returns the sum of the rewards for varied endings and for a realistic mean length.

    The first rewards a last item that no other session of the group has. The second has the sign
    that brings the mean length towards the real one. Both are scaled by how far the whole batch is
    from its target, so the policy may still be sure of one user, or vary its sessions' lengths.
    """
    distinct, steps = measures["distinct_endings"], measures["steps"]
    by_row = jnp.stack([jnp.ones(len(live)), distinct.mean(-1), steps.mean(-1), real_steps])
    rows, *totals = summed((by_row * live).sum(-1))
    share, sampled, real = (total / jnp.maximum(rows, 1) for total in totals)
    for_ending = config.distinct_weight * jnp.maximum(distinct_share - share, 0)
    if config.distinct_share is None:  # Where a policy has little variety, a hit pays the more.
        for_ending /= jnp.maximum(distinct_share**2, 1e-6)
    for_a_step = config.mean_length_weight * (real - sampled) / jnp.maximum(real, 1) ** 2
    return for_ending * (distinct == 1) + for_a_step * (steps - steps.mean(-1, keepdims=True))


def _length(sessions: Int[Array, "*shape T"]) -> Int[Array, "*shape"]:
    return ((sessions != PAD) & (sessions != EOS)).sum(-1)
