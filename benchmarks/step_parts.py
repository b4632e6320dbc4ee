"""Profiles our GRPO step on a CPU or a GPU, and adds up the time of each part."""

import argparse
import collections
import dataclasses
import re
import tempfile
from pathlib import Path

import jax
import speed_flags
from implementations.ours import grpo_inputs, one_device
from workloads import NETWORKS, WORKLOADS, Workload, with_kernels

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.learner.grpo import make_grpo_step

PARTS = {
    "Table: gradients": r"table gradients",
    "Table: the top-p check": r"table check",
    "Table: the draws": r"sampling.*table totals",
    "Table: the reference, and any intent": r"table totals",
    "Decoding, and picking tokens": r"sampling",
    "The reference's network": r"reference",
    "Rewards": r"rewards",
    "The optimiser": r"optimiser",
    "The policy's network, forward and back": r"",
}
"""An operation counts under the first part whose pattern matches its named scopes."""
_OPERATION = re.compile(r"%(\S+) = .*?[\]})] ([\w-]+)\((?:.*op_name=\"(.*?)\")?")


def seconds_by_part(workload: Workload, steps: int) -> dict[str, float]:
    state, *rest = grpo_inputs(workload)
    step = make_grpo_step(workload.spec, workload.grpo, one_device())
    part_of = {
        name: next(part for part, pattern in PARTS.items() if re.search(pattern, scopes))
        for name, kind, scopes in _OPERATION.findall(step.lower(state, *rest).compile().as_text())
        # The time of these is already counted in their bodies.
        if kind not in ("while", "call", "conditional")
    }
    state, _ = jax.block_until_ready(step(state, *rest))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(steps):
                state, _ = jax.block_until_ready(step(state, *rest))
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    seconds: dict[str, float] = collections.Counter()
    on_gpu = jax.default_backend() == "gpu"
    planes = [plane for plane in trace.planes if ("GPU" in plane.name) == on_gpu]
    for event in (event for plane in planes for line in plane.lines for event in line.events):
        operation = dict(event.stats).get("hlo_op") if on_gpu else event.name
        seconds[part_of.get(operation, "")] += event.duration_ns / 1e9 / steps
    return {part: seconds[part] for part in PARTS}


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", choices=NETWORKS, default="default")
    parser.add_argument("--items", type=int, help="in place of the workload's")
    flags = speed_flags.parse(parser, with_peers=False)
    if jax.default_backend() == "tpu":
        parser.error("it cannot read a TPU's trace. Use `train --profile`, and XProf.")
    workload = WORKLOADS[flags.workload]
    workload = dataclasses.replace(workload, items=flags.items or workload.items)
    workload = workload.with_network(flags.network)
    parts = seconds_by_part(with_kernels(workload, flags.kernels), flags.steps)
    for part, seconds in parts.items():
        print(f"{part:42}{1000 * seconds:8.1f} ms{seconds / sum(parts.values()):6.0%}")
    speed_flags.write(flags.json, {"workload": flags.workload, "seconds": parts})


if __name__ == "__main__":
    main()
