"""Compiles the `paper` GRPO step with the real TPU compiler, with no TPU, and gives its memory.

`make tpu-compile` installs the compiler, and runs this where it can reach no network.
"""

import os
import time

os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}

from jax.experimental import topologies
from traced_step import traced_step

from recpilot_jax.learner.mesh import make_mesh

PALLAS_CALLS = ("totals", "gradients", "likelier_mass", "max_sim")


def main() -> None:
    for chip in ("v5e", "v6e"):
        devices = topologies.get_topology_desc(f"{chip}:2x2", "tpu").devices
        for name, chips in (("paper", 1), ("default", 4)):
            began = time.monotonic()
            mesh = make_mesh(devices[:chips])
            step = traced_step(name, "pallas_tpu", mesh).lower().compile()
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
