"""Compiles the steps for one H100, with no GPU, and finds the loops whose bound the host must read.

It fails if a pass over the item table has one. `make gpu-compile` installs the compiler.
"""

import dataclasses
import re

import jax
from traced_step import PAPER, traced_step
from workloads import DEFAULT_SUPERVISED

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.errors import require
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.setup.gin_config import GinSettings
from recpilot_jax.sizing.programs import Plan
from recpilot_jax.sizing.targets import target_named

TABLE_PASS = re.compile(r"table (totals|gradients|check)")
"""The scopes in which the kernels call their back end."""


def open_loops(program: str) -> list[str]:
    """Names the loops of a compiled program whose trip count the compiler does not know."""
    loops = (line for line in program.splitlines() if " while(" in line)
    named = (re.search(r'op_name="([^"]*)"', x) for x in loops if "known_trip_count" not in x)
    return [name[1] if name else "unnamed" for name in named]


def _opens_a_pass(program: str) -> bool:
    return any(map(TABLE_PASS.search, open_loops(program)))


@errors_as_messages()
def main() -> None:
    target = target_named("h100:1")
    plan = target.plan(PAPER.with_network("default").spec, "xla")
    spec = dataclasses.replace(plan.spec, kernels=Kernels.of(Xla()))
    control = Plan(spec, plan.mesh).ranking(CandidateConfig(top_p=1)).traced.lower().compile()
    require(_opens_a_pass(control.as_text()), "The open loops of a CPU's passes were not found.")
    programs: dict[str, jax.stages.Traced] = {
        "default network, supervised": plan.step(DEFAULT_SUPERVISED).traced,
        "default network, sampling to rank": plan.ranking(CandidateConfig()).traced,
    } | {
        f"{network} network, GRPO on {backend}": traced_step(network, backend, plan.mesh)
        for network in ("default", "paper")
        for backend in ("xla", "mosaic_gpu")
    }
    large = GinSettings(["models/large.gin"]).config().with_batch_sizes(256, 32)
    of_large = target.plan(PolicySpec(large.policy, plan.spec.tokens, False), "xla")
    programs["large size, supervised"] = of_large.step(large.sl).traced
    for name, traced in programs.items():
        compiled = traced.lower().compile()
        text, peak = compiled.as_text(), compiled.memory_analysis().peak_memory_in_bytes
        print(f"{name}: {peak / 1e9:.2f} GB, open loops {open_loops(text)}", flush=True)
        require(not _opens_a_pass(text), "A pass over the table has an open loop.")


if __name__ == "__main__":
    main()
