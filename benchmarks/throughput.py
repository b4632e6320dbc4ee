"""Times whole steps beside the peers, on made-up weights and histories."""

import argparse
import sys
from dataclasses import replace

import speed_flags
from timing import Implementation, apart, machine, measure, print_table
from workloads import LARGE_NETWORK, WORKLOADS, Workload, with_kernels

from recpilot_jax.cli.command import errors_as_messages

TASKS = ("default", "grpo", "supervised", "sampling", "inference", "large")
"""`default` is the default network's two steps, and `large` its largest size's supervised step.

The others are the paper's network's.
"""
MODULES = {
    "ours": "ours",
    "compiled_torch": "compiled_torch",
    "transformers": "torch_t5",
    "plain_jax": "plain_jax",
}
DEFAULT_MODULES = {"ours": "ours", "plain_jax": "plain_default"}
LARGE_MODULES = {"ours": "ours", "compiled_torch": "torch_large"}


def cases_of(
    task: str, workload: Workload, peers: list[str]
) -> dict[str, dict[str, Implementation]]:
    def implementations(task: str, case: Workload, peers: list[str]) -> dict[str, Implementation]:
        modules = DEFAULT_MODULES if case.policy.traits.packed else MODULES
        modules = LARGE_MODULES if case.policy == LARGE_NETWORK else modules
        return {
            name: Implementation(f"implementations.{modules[name]}.{task}", (case,))
            for name in modules
            if name in ("ours", *peers)
        }

    if task == "default":
        case = workload.with_network("default")
        return {f"default_{x}": implementations(x, case, peers) for x in ("grpo", "supervised")}
    if task == "large":
        return {task: implementations("supervised", workload.of_size(LARGE_NETWORK), peers)}
    if task != "grpo":
        return {task: implementations(task, workload, peers)}
    return {
        "top_p_0.95": implementations(task, workload, peers),
        "top_p_1": implementations(task, replace(workload, top_p=1.0), peers),
    }


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS[:2])
    flags = speed_flags.parse(parser)
    host, workload = apart(machine), apart(with_kernels, WORKLOADS[flags.workload], flags.kernels)
    print(f"On {host['device']}, with the kernels {workload.backends}")

    cases: dict[str, dict] = {}
    about = {"workload": flags.workload, "machine": host, "kernels": workload.backends}
    for task in dict.fromkeys(flags.tasks):
        for name, implementations in cases_of(task, workload, flags.peers).items():
            cases[name] = measure(implementations, flags.steps, host)
            title = f"{flags.workload} ({workload.items:,} made-up items), {name}"
            print_table(title, cases[name])
            medians = {k: row.get("median_s") for k, row in cases.get("top_p_0.95", {}).items()}
            speed_flags.write(flags.json, medians | about | {"cases": cases})
    sys.exit(speed_flags.exit_status(cases))


if __name__ == "__main__":
    main()
