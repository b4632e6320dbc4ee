"""The supervised step: next-token likelihood of the session that really followed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int, Key

from recpilot_jax.batch import Batch
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.intent import intent_loss
from recpilot_jax.learner.mesh import SPLIT, WHOLE, on_each_device, row_keys, share_of_mean
from recpilot_jax.learner.optimiser import (
    Metrics,
    Shift,
    TrainState,
    descend,
    make_optimiser,
    shifted,
)
from recpilot_jax.policy.grammar import Allowed, Grammar
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.policy.sampling import score_sessions
from recpilot_jax.tokens import EOS, PAD


def choices(grammar: Grammar, targets: Int[Array, "*shape T"]) -> Allowed:
    """What each target token is scored against.

    A session with no purchase teaches only which item comes, given that an item does. Learning
    its actions too would teach the policy to put off the purchase that must end its sessions.
    """
    allowed = grammar.along(targets)
    complete = (targets == EOS).any(-1, keepdims=True)
    is_item = targets >= grammar.tokens.first_item
    given = targets[..., None] == jnp.arange(grammar.tokens.first_item)
    return Allowed(
        jnp.where(complete[..., None], allowed.specials, given),
        jnp.where(complete, allowed.items, is_item),
    )


def supervised_loss(
    spec: PolicySpec, config: SupervisedConfig, params: Params, batch: Batch, keys: Key[Array, "B"]
) -> tuple[Array, Metrics]:
    policy, drop = spec.bind(params), Dropout(spec.config.dropout, keys)
    targets = jnp.asarray(batch.target)[:, None]
    allowed = choices(spec.grammar, targets)
    encoding = policy.encode(batch.history, drop)
    log_probs, _ = score_sessions(policy, encoding, targets, allowed, drop=drop)
    session, metrics = (
        -share_of_mean(log_probs, allowed.is_choice()),
        {"tokens": (targets != PAD).sum()},
    )
    if not spec.config.copy_head:
        return session, metrics
    browsing = config.browsing_weight or 0.0
    intent = intent_loss(spec, policy.intent(encoding, drop), batch, browsing=browsing)
    return intent + config.session_weight * session, metrics | {
        "loss/session": session,
        "loss/intent": intent,
    }


def make_supervised_step(
    spec: PolicySpec, config: SupervisedConfig, mesh: Mesh
) -> Callable[[TrainState, Batch, Shift], tuple[TrainState, Metrics]]:
    optimiser = make_optimiser(config)

    def step(state: TrainState, batch: Batch, shift: Shift) -> tuple[TrainState, Metrics]:
        keys = row_keys(state.step_key(), len(batch.target))
        state, metrics = descend(
            state,
            lambda p: supervised_loss(spec, config, shifted(p, shift), batch, keys),
            optimiser,
        )
        return state._replace(step=state.step + 1), metrics

    return jax.jit(on_each_device(step, mesh, (WHOLE, SPLIT, WHOLE), WHOLE), donate_argnums=0)
