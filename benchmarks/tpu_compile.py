"""Compiles the `paper` GRPO step with the real TPU compiler, with no TPU, and gives its memory.

`make tpu-compile` installs the compiler, and runs this where it can reach no network.
"""

import dataclasses
import os
import time

os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from workloads import WORKLOADS, Workload

from recpilot_jax.kernels.forms.form import KERNELS
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import SPLIT, WHOLE, data_mesh
from recpilot_jax.learner.optimiser import initial_state
from recpilot_jax.policy.config import PolicyConfig

PAPER = WORKLOADS["paper"]
PALLAS_CALLS = ("totals", "gradients", "likelier_mass", "max_sim")


def compile_step(policy: PolicyConfig, mesh: Mesh) -> jax.stages.Compiled:
    policy, forms = (
        dataclasses.replace(policy, dtype="bfloat16"),
        dict.fromkeys(KERNELS, "pallas_tpu"),
    )
    workload = Workload(PAPER.items, PAPER.histories, PAPER.histories, policy, forms=forms)

    def placed(tree: object, spec: PartitionSpec) -> object:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    params = workload.spec.shapes()
    state = jax.eval_shape(lambda p: initial_state(p, workload.grpo, jax.random.key(0)), params)
    inputs = placed(state, WHOLE), placed(workload.batch(), SPLIT), None, placed(params, WHOLE)
    return make_grpo_step(workload.spec, workload.grpo, mesh).lower(*inputs).compile()


def main() -> None:
    for chip in ("v5e", "v6e"):
        devices = topologies.get_topology_desc(f"{chip}:2x2", "tpu").devices
        for name, policy, chips in (("paper", PAPER.policy, 1), ("default", PolicyConfig(), 4)):
            began = time.monotonic()
            step = compile_step(policy, data_mesh(devices[:chips]))
            calls = [line for line in step.as_text().splitlines() if "tpu_custom_call" in line]
            if missing := [k for k in PALLAS_CALLS if not any(f"%{k}" in line for line in calls)]:
                raise SystemExit(f"error: the compiled step has no kernel for {missing}")
            print(
                f"{chip} x {chips}, the {name} network: "
                f"{step.memory_analysis().peak_memory_in_bytes / 1e9:.2f} GB on a chip, "
                f"compiled in {time.monotonic() - began:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
