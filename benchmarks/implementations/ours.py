"""Our implementation: the steps that `train` calls, its sampler, and the program of `infer`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, Key
from workloads import DEFAULT_SUPERVISED, INFERENCE, PAPER_SUPERVISED, Workload

from implementations import Call
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.learner.config import StageConfig, SupervisedConfig
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import TABLE, make_mesh, on_mesh, split_rows
from recpilot_jax.learner.optimiser import ItemInputs, TrainState, initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.batch import Batch, History
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.sampled_softmax import chances
from recpilot_jax.policy.sampling import sample_group
from recpilot_jax.policy.spec import Params


def one_device() -> Mesh:
    return make_mesh(jax.local_devices()[:1])


def grpo_inputs(workload: Workload) -> tuple[TrainState, Batch, ItemInputs, Params]:
    params, reference = workload.weights()
    if workload.policy.grammar:
        params = reference = _learn_session_lengths(workload, params)
    batch, reference = split_rows(workload.batch(), one_device()), on_mesh(reference, one_device())
    items = _item_terms(workload, workload.grpo.sampled_items(workload.spec.traits))
    return _state(params, workload.grpo), batch, items, reference


def grpo(workload: Workload) -> Call:
    step = make_grpo_step(workload.spec, workload.grpo, one_device())
    return _stepping(step, *grpo_inputs(workload))


def supervised(workload: Workload, negatives: int = DEFAULT_SUPERVISED.negatives) -> Call:
    if workload.spec.traits.packed:
        config = dataclasses.replace(DEFAULT_SUPERVISED, negatives=negatives)
        state = _state(workload.weights()[0], config, by_row=True)
        batch = split_rows(workload.packed_batch(), one_device())
        step = make_supervised_step(workload.spec, config, one_device())
        return _stepping(step, state, batch, _item_terms(workload, negatives))
    step = make_supervised_step(workload.spec, PAPER_SUPERVISED, one_device())
    state = _state(workload.weights()[0], PAPER_SUPERVISED)
    return _stepping(step, state, split_rows(workload.full_batch(), one_device()), ItemInputs())


def sampling(workload: Workload) -> Call:
    def sample(params: Params, history: History, key: Key[Array, ""]) -> Int[Array, "B G T"]:
        policy, keys = workload.spec.bind(params), jax.random.split(key, len(history.tokens))
        group = workload.grpo.group_size
        return sample_group(policy, policy.encode(history), keys, group, 1.0, workload.top_p).tokens

    return workload.repeating(sample)


def inference(workload: Workload) -> Call:
    """Ranks as an export does: on the XLA back end alone."""
    spec = dataclasses.replace(workload.spec, kernels=Kernels.of(Xla.for_backend()))

    def rank(params: Params, history: History, key: Key[Array, ""]) -> tuple[Array, Array]:
        found = explore(spec, INFERENCE, params, history, jax.random.bits(key, dtype=jnp.uint32))
        return found["tokens"], found["trajectory/items"]

    return workload.repeating(rank)


def _state(params: Params, config: StageConfig, by_row: bool = False) -> TrainState:
    return on_mesh(initial_state(params, config, jax.random.key(2), by_row=by_row), one_device())


def _offset(workload: Workload) -> Array | None:
    """Returns what `train` adds to the default network's table for a fold, as zeros."""
    if not workload.spec.traits.packed:
        return None
    zeros = np.zeros((workload.spec.tokens.size, 1, workload.policy.table_width), np.float16)
    return on_mesh({TABLE: zeros}, one_device())[TABLE]


def _item_terms(workload: Workload, negatives: int) -> ItemInputs:
    even = on_mesh(chances(np.zeros(workload.items), negatives), one_device())
    return ItemInputs(_offset(workload), None, even)


def _stepping(step: Callable[..., Any], state: TrainState, *rest: Any) -> Call:
    def call() -> int:
        nonlocal state
        with keeping_freed_memory():
            state, metrics = jax.block_until_ready(step(state, *rest))
        return int(metrics["tokens"])

    return call


def _learn_session_lengths(workload: Workload, params: Params) -> Params:
    """Trains a policy briefly, since a random one would always run to the length limit."""
    mesh, config = one_device(), SupervisedConfig(60, learning_rate=2e-2, table_rate=1.0)
    small = dataclasses.replace(workload, histories=16, histories_on_cpu=16)
    packed, step = workload.spec.traits.packed, make_supervised_step(workload.spec, config, mesh)
    state = on_mesh(initial_state(params, config, jax.random.key(3), by_row=packed), mesh)
    terms = _item_terms(workload, config.negatives) if packed else ItemInputs()
    for seed in range(1, config.length + 1):
        batch = small.packed_batch(seed) if packed else small.batch(seed)
        state, _ = step(state, split_rows(batch, mesh), terms)
    return state.params
