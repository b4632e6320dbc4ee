"""The step that `train` calls."""

import dataclasses
from collections.abc import Callable

import jax
from workloads import Workload

from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import data_mesh, replicate, split_rows
from recpilot_jax.learner.optimiser import initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.network import Params


def make_step(workload: Workload) -> Callable[[], int]:
    """Each call does one GRPO step to its end, and returns the number of tokens sampled."""
    mesh = data_mesh(jax.local_devices()[:1])
    params, reference = workload.weights()
    if workload.policy.grammar:
        params = reference = _learn_session_lengths(workload, params)
    step = make_grpo_step(workload.spec, workload.grpo, mesh)
    state = initial_state(params, workload.grpo, jax.random.key(2))
    state, reference = replicate((state, reference), mesh)
    batch = split_rows(workload.batch(), mesh)

    def run() -> int:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, batch, None, reference))
        return int(metrics["tokens"])

    return run


def _learn_session_lengths(workload: Workload, params: Params) -> Params:
    """A random policy runs to the length limit; a briefly trained one ends as the data does."""
    mesh, config = data_mesh(jax.local_devices()[:1]), SupervisedConfig(60, learning_rate=2e-2)
    step = make_supervised_step(workload.spec, config, mesh)
    state = replicate(initial_state(params, config, jax.random.key(3)), mesh)
    small = dataclasses.replace(workload, histories=16, histories_on_cpu=16)
    for seed in range(config.steps):
        state, _ = step(state, split_rows(small.batch(seed + 1), mesh), None)
    return state.params
