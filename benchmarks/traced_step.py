"""A workload's GRPO step, traced from shapes alone, for a device that is not here."""

import dataclasses

import jax
from jax.sharding import Mesh
from workloads import WORKLOADS

from recpilot_jax.kernels.backends.interface import KERNELS
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.sizing.programs import Plan

PAPER = WORKLOADS["paper"]
POLICIES = {"paper": PAPER.policy, "copy": PolicyConfig()}


def traced_step(policy: PolicyConfig, backend: str, mesh: Mesh) -> jax.stages.Traced:
    """Traces the `paper` workload's GRPO step in bfloat16, with every kernel on one back end."""
    policy, backends = (
        dataclasses.replace(policy, dtype="bfloat16"),
        dict.fromkeys(KERNELS, backend),
    )
    workload = dataclasses.replace(
        PAPER, histories_on_cpu=PAPER.histories, policy=policy, backends=backends
    )
    spec = dataclasses.replace(workload.spec, item_shards=mesh.shape["items"])
    return Plan(spec, mesh).step(workload.grpo).traced
