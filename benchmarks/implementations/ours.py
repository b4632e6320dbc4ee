"""Our implementation: the steps that `train` calls, its sampler, and the program of `infer`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int, Key
from workloads import INFERENCE, PAPER_SUPERVISED, Workload

from implementations import Call
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.learner.config import StageConfig, SupervisedConfig
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import make_mesh, on_mesh, split_rows
from recpilot_jax.learner.optimiser import TrainState, initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.batch import Batch, History
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.network import Params
from recpilot_jax.policy.sampling import sample_group


def one_device() -> Mesh:
    return make_mesh(jax.local_devices()[:1])


def grpo_inputs(workload: Workload) -> tuple[TrainState, Batch, None, Params]:
    params, reference = workload.weights()
    if workload.policy.grammar:
        params = reference = _learn_session_lengths(workload, params)
    batch, reference = (
        split_rows(workload.batch(), one_device()),
        on_mesh(reference, one_device()),
    )
    return _state(params, workload.grpo), batch, None, reference


def grpo(workload: Workload) -> Call:
    step = make_grpo_step(workload.spec, workload.grpo, one_device())
    return _stepping(step, *grpo_inputs(workload))


def supervised(workload: Workload) -> Call:
    step = make_supervised_step(workload.spec, PAPER_SUPERVISED, one_device())
    state = _state(workload.weights()[0], PAPER_SUPERVISED)
    return _stepping(step, state, split_rows(workload.full_batch(), one_device()), None)


def sampling(workload: Workload) -> Call:
    def sample(params: Params, history: History, key: Key[Array, ""]) -> Int[Array, "B G T"]:
        policy, keys = workload.spec.bind(params), jax.random.split(key, len(history.tokens))
        group = workload.grpo.group_size
        return sample_group(policy, policy.encode(history), keys, group, 1.0, workload.top_p).tokens

    return workload.repeating(sample)


def inference(workload: Workload) -> Call:
    """Ranks as an export does: on the XLA back end alone, with the tiles that suit a CPU."""
    spec = dataclasses.replace(workload.spec, kernels=Kernels.of(Xla()))

    def rank(params: Params, history: History, key: Key[Array, ""]) -> tuple[Array, Array]:
        found = explore(spec, INFERENCE, params, history, jax.random.bits(key, dtype=jnp.uint32))
        return found["tokens"], found["trajectory/items"]

    return workload.repeating(rank)


def _state(params: Params, config: StageConfig) -> TrainState:
    return on_mesh(initial_state(params, config, jax.random.key(2)), one_device())


def _stepping(step: Callable[..., Any], state: TrainState, *rest: Any) -> Call:
    def call() -> int:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, *rest))
        return int(metrics["tokens"])

    return call


def _learn_session_lengths(workload: Workload, params: Params) -> Params:
    """Trains a policy briefly, since a random one would always run to the length limit."""
    mesh, config = one_device(), SupervisedConfig(60, learning_rate=2e-2)
    step = make_supervised_step(workload.spec, config, mesh)
    state = on_mesh(initial_state(params, config, jax.random.key(3)), mesh)
    small = dataclasses.replace(workload, histories=16, histories_on_cpu=16)
    for seed in range(config.steps):
        state, _ = step(state, split_rows(small.batch(seed + 1), mesh), None)
    return state.params
