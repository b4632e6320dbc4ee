"""The `paper` GRPO step in bfloat16, traced from shapes alone, for a device that is not here."""

import dataclasses

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from workloads import WORKLOADS, Workload

from recpilot_jax.kernels.forms.form import KERNELS
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import SPLIT, WHOLE
from recpilot_jax.learner.optimiser import initial_state
from recpilot_jax.policy.config import PolicyConfig

PAPER = WORKLOADS["paper"]
POLICIES = {"paper": PAPER.policy, "default": PolicyConfig()}


def traced_step(policy: PolicyConfig, form: str, mesh: Mesh) -> jax.stages.Traced:
    policy, forms = dataclasses.replace(policy, dtype="bfloat16"), dict.fromkeys(KERNELS, form)
    workload = Workload(PAPER.items, PAPER.histories, PAPER.histories, policy, forms=forms)

    def placed(tree: object, spec: PartitionSpec) -> object:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    params = workload.spec.shapes()
    state = jax.eval_shape(lambda p: initial_state(p, workload.grpo, jax.random.key(0)), params)
    inputs = placed(state, WHOLE), placed(workload.batch(), SPLIT), None, placed(params, WHOLE)
    return make_grpo_step(workload.spec, workload.grpo, mesh).trace(*inputs)
