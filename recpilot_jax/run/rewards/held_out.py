"""Measures GRPO's rewards on held-out users' top-k lists, or on sessions sampled for them."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from recpilot_jax.data.batches import SESSION_ITEMS
from recpilot_jax.data.targets import session_items, targets
from recpilot_jax.evaluation.metrics import PerUser
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.trajectories import real_sessions
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.own_rewards import OwnRewards, purchases
from recpilot_jax.learner.rewards import group_measures, reward_parts
from recpilot_jax.policy.baskets import suggested_basket
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, PAD
from recpilot_jax.run.results.ranker import Outputs

Earned = dict[str, PerUser]
"""The mean value of each reward for each user, by the reward's label."""
USERS_AT_ONCE = 2048


class BasketScores(NamedTuple):
    """The rewards of each user's suggested basket, its F1 against their purchases, and its size."""

    earned: Earned
    f1: PerUser
    size: PerUser


def real_batch(users: HeldOut, grammar: Grammar) -> Batch:
    """Returns held-out users' real sessions as the `Batch` that rewards read, with no history."""
    steps = real_sessions(users)
    no_history: Any = None
    return Batch(no_history, targets(steps, grammar.length), *session_items(steps, SESSION_ITEMS))


def built_in_on_sessions(
    spec: PolicySpec, table: Float[np.ndarray, "V E"], users: HeldOut, sampled: dict[str, Outputs]
) -> dict[str, Earned]:
    """Returns built-in rewards by user, before and after GRPO. `table` has pre-GRPO embeddings."""
    spec = dataclasses.replace(spec, kernels=Kernels.of(Xla.for_backend()), item_shards=1)

    @quick_jit
    def parts(sessions: Array, batch: Batch, table: Array) -> dict[str, Array]:
        measures = group_measures(sessions, spec.tokens.first_item)
        return reward_parts(sessions, batch, table, spec) | measures

    batch = real_batch(users, spec.grammar)
    return {stage: _by_user(parts(own["tokens"], batch, table)) for stage, own in sampled.items()}


def own_on_sessions(
    own: OwnRewards, users: HeldOut, tokens: Int[np.ndarray, "users N T"]
) -> Earned:
    return _by_user(own.parts(jnp.asarray(tokens), real_batch(users, own.grammar)))


def own_on_lists(own: OwnRewards, users: HeldOut, ranked: Ranked) -> Earned:
    """Returns each custom reward's mean, over a user's ranked items, for buying that item alone."""
    batch, first_item, parts = real_batch(users, own.grammar), own.grammar.tokens.first_item, []
    for first in range(0, len(ranked), USERS_AT_ONCE):
        rows = slice(first, first + USERS_AT_ONCE)
        some = Batch(batch.history, *(column[rows] for column in batch[1:]))
        parts.append(
            own.parts(purchases(jnp.asarray(ranked[rows] + first_item), own.grammar), some)
        )
    is_listed = ranked >= 0
    earned = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    count = np.maximum(is_listed.sum(-1), 1)
    return {name: np.where(is_listed, x, 0).sum(-1, float) / count for name, x in earned.items()}


def suggested_baskets(own: OwnRewards, sampled: Outputs) -> list[list[int]]:
    """Returns the basket that an exported model would suggest from each user's sampled sessions."""
    tokens, about = own.grammar.tokens, [reward.about for reward in own.rewards]
    values = np.stack([np.asarray(reward.values, np.float32) for reward in own.rewards], -1)
    values = np.pad(values, ((tokens.first_item, 0), (0, 0)))
    rows = zip(sampled["tokens"].tolist(), sampled["log_prob"].tolist(), strict=True)
    return [suggested_basket(*row, tokens, about, values) for row in rows]


def score_baskets(own: OwnRewards, users: HeldOut, baskets: list[list[int]]) -> BasketScores:
    """Scores each user's suggested basket by the custom rewards, and by F1 to real purchases."""
    sessions = np.stack([as_session(basket, own.grammar) for basket in baskets])
    bought = [set(users.bought(row).tolist()) for row in range(len(baskets))]
    f1 = [2 * len(b & {*a}) / (len(a) + len(b)) for a, b in zip(baskets, bought, strict=True)]
    sizes = np.array(list(map(len, baskets)))
    return BasketScores(own_on_sessions(own, users, sessions[:, None]), np.array(f1), sizes)


def as_session(basket: list[int], grammar: Grammar) -> Int[np.ndarray, "T"]:
    tokens = grammar.tokens
    session = [tokens.purchase, *(tokens.first_item + item for item in basket), EOS]
    return np.array(session + [PAD] * grammar.length, np.int32)[: grammar.length]


def _by_user(parts: dict[str, Any]) -> Earned:
    return {name: np.asarray(values, float).mean(-1) for name, values in parts.items()}
