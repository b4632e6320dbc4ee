"""The supervised step, which minimises the loss that the network defines."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Key

from recpilot_jax.kernels.shards import ITEMS
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.flops import supervised_flops
from recpilot_jax.learner.means import Means, in_microbatches, shares
from recpilot_jax.learner.mesh import TABLE, gradient_norm, row_keys, summed, whole_gradient
from recpilot_jax.learner.optimiser import (
    CompiledStep,
    ItemInputs,
    Metrics,
    TrainState,
    compiled_step,
    descend,
    make_optimiser,
    with_offset,
    without_table,
)
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.touched_rows import SparseTable, TouchedRows
from recpilot_jax.policy.batch import Batch, PackedBatch
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.networks.base import LossInputs, Network
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.spec import Params, PolicySpec


def supervised_loss(
    config: SupervisedConfig,
    bind: Callable[[], Network],
    batch: Batch | PackedBatch,
    keys: Key[Array, "B"],
    negatives: Any = None,
) -> tuple[Array, Metrics]:
    """Returns this device's part of the loss, and of its purchase and session terms if separate."""

    def of_rows(batch: Any, keys: Key[Array, "B"]) -> Means:
        spec = (network := bind()).spec
        dropout = Dropout(spec.config.dropout, keys, by_position=spec.traits.packed)
        inputs = LossInputs(
            dropout, negatives, config.browsing_weight or 0.0, config.query_share or 1
        )
        losses = zip(
            ("loss/intent", "loss/session"), network.supervised_loss(batch, inputs), strict=True
        )
        unused = "" if config.session_weight else "loss/session"
        return {name: mean for name, mean in losses if mean is not None and name != unused}

    terms = shares(in_microbatches(of_rows, config.microbatches, batch, keys))
    if len(terms) == 1:
        return terms.popitem()[1], {}
    return terms["loss/intent"] + config.session_weight * terms["loss/session"], terms


def _dense_step(
    spec: PolicySpec,
    config: SupervisedConfig,
    rates: Rates,
    state: TrainState,
    batch: Batch,
    items: ItemInputs,
) -> tuple[TrainState, Metrics]:
    """Takes a supervised AdamW step on every weight, on a batch that is not packed."""
    keys = row_keys(state.step_key(), len(batch.target))

    def loss(params: Params) -> tuple[Array, Metrics]:
        bind = functools.partial(spec.bind, with_offset(params, items.offset(state.step)))
        value, terms = supervised_loss(config, bind, batch, keys)
        flops = supervised_flops(spec, batch, spec.tokens.num_items)
        return value, terms | {"tokens": jnp.count_nonzero(batch.target), "flops": flops}

    state, metrics = descend(state, loss, make_optimiser(rates))
    return state._replace(step=state.step + 1), metrics


def _packed_step(
    spec: PolicySpec,
    config: SupervisedConfig,
    rates: Rates,
    state: TrainState,
    batch: PackedBatch,
    items: ItemInputs,
) -> tuple[TrainState, Metrics]:
    """Takes a supervised step on packed sequences, updating only the item embeddings it reads."""
    for_rows, for_negatives = jax.random.split(state.step_key())
    keys, tokens = row_keys(for_rows, len(batch.target)), jnp.asarray(batch.history.tokens)
    negatives = Negatives.draw(for_negatives, spec.tokens, config.negatives, items.chances)
    touched = TouchedRows.of(spec, state.params, tokens, negatives.tokens)
    table, others = SparseTable(rates, spec.traits), without_table(state.params)
    own_rows = table.current_rows(state, touched)

    def loss(others: Params, rows: Float[Array, "U E"]) -> tuple[Array, Metrics]:
        if (offset := items.offset(state.step, touched.places)) is not None:
            rows += table.shrunk(summed(offset, (ITEMS,)), rates.table_decay_so_far(state.step))
        if items.bags is not None:
            rows += table.attribute_rows(others, touched.read(items.bags))
        bind = functools.partial(spec.bind, others | {TABLE: {"embedding": rows}}, touched.row_of)
        value, terms = supervised_loss(config, bind, batch, keys, negatives)
        flops = supervised_flops(spec, batch, negatives.size, config.query_share or 1)
        return value, terms | {"loss": value, "tokens": jnp.count_nonzero(tokens), "flops": flops}

    (of_others, of_rows), metrics = jax.grad(loss, (0, 1), has_aux=True)(others, own_rows)
    of_others, (of_rows, metrics) = whole_gradient(of_others), summed((of_rows, metrics))
    with jax.named_scope("optimiser"):
        norm = jnp.hypot(gradient_norm(of_others), optax.tree.norm(of_rows))
        optimiser = make_optimiser(rates, spec.traits, norm=lambda _: norm)
        updates, opt_state = optimiser.update(of_others, state.opt_state, others)
        of_rows *= jnp.minimum(1, rates.max_grad_norm / norm)
        embeddings, records = table.updated(state, touched, own_rows, of_rows)
    params = optax.apply_updates(others, updates) | {TABLE: {"embedding": embeddings}}
    state = TrainState(params, opt_state, state.step + 1, state.key_data, records)
    return state, metrics | {"grad_norm": norm}


def make_supervised_step(spec: PolicySpec, config: SupervisedConfig, mesh: Mesh) -> CompiledStep:
    step = _packed_step if spec.traits.packed else _dense_step
    return compiled_step(functools.partial(step, spec, config), mesh, config)
