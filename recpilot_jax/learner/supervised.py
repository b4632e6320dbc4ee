"""The supervised step: next-token likelihood of the session that really followed."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int, Key

from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.means import Mean, Means, in_microbatches, shares
from recpilot_jax.learner.mesh import row_keys
from recpilot_jax.learner.optimiser import (
    FoldOffset,
    Metrics,
    TrainState,
    compiled_step,
    descend,
    make_optimiser,
    with_offset,
)
from recpilot_jax.learner.purchase_head import purchase_loss
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Allowed, Grammar
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.policy.sampling import score_sessions
from recpilot_jax.policy.tokens import EOS, PAD


def choices(grammar: Grammar, targets: Int[Array, "*shape T"]) -> Allowed:
    """Returns the tokens that each target token competes with in the softmax.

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


def _terms(
    spec: PolicySpec, config: SupervisedConfig, params: Params, batch: Batch, keys: Key[Array, "B"]
) -> Means:
    policy, drop = spec.bind(params), Dropout(spec.config.dropout, keys)
    targets = jnp.asarray(batch.target)[:, None]
    allowed = choices(spec.grammar, targets)
    encoding = policy.encode(batch.history, drop)
    log_probs, _ = score_sessions(policy, encoding, targets, allowed, drop=drop)
    terms = {"loss/session": Mean.of(-log_probs, allowed.is_choice())}
    if spec.config.copy_head:
        head, browsing = policy.purchase_head(encoding, drop), config.browsing_weight or 0.0
        terms["loss/intent"] = purchase_loss(spec, head, batch, browsing=browsing)
    return terms


def supervised_loss(
    spec: PolicySpec, config: SupervisedConfig, params: Params, batch: Batch, keys: Key[Array, "B"]
) -> tuple[Array, Metrics]:
    """Returns the next-token loss, mixed with the purchase head's if the policy has one."""
    of_rows = functools.partial(_terms, spec, config, params)
    terms = shares(in_microbatches(of_rows, config.microbatches, batch, keys))
    metrics = {"tokens": jnp.count_nonzero(batch.target != PAD)}
    if not spec.config.copy_head:
        return terms["loss/session"], metrics
    return terms["loss/intent"] + config.session_weight * terms["loss/session"], metrics | terms


def make_supervised_step(
    spec: PolicySpec, config: SupervisedConfig, mesh: Mesh
) -> Callable[[TrainState, Batch, FoldOffset], tuple[TrainState, Metrics]]:
    optimiser = make_optimiser(config)

    def step(state: TrainState, batch: Batch, offset: FoldOffset) -> tuple[TrainState, Metrics]:
        keys = row_keys(state.step_key(), len(batch.target))
        state, metrics = descend(
            state,
            lambda p: supervised_loss(spec, config, with_offset(p, offset), batch, keys),
            optimiser,
        )
        return state._replace(step=state.step + 1), metrics

    return compiled_step(step, mesh)
