"""Times whole steps beside the peers, on made-up weights and histories."""

import argparse
import sys
from dataclasses import replace

import speed_flags
from timing import Implementation, apart, machine, measure, print_table
from workloads import WORKLOADS, Workload, with_kernels

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.policy.config import PolicyConfig

TASKS = ("grpo", "supervised", "sampling", "inference")
MODULES = {"ours": "ours", "transformers": "torch_t5", "plain_jax": "plain_jax"}


def cases_of(
    task: str, workload: Workload, peers: list[str]
) -> dict[str, dict[str, Implementation]]:
    def implementations(case: Workload, peers: list[str]) -> dict[str, Implementation]:
        return {
            name: Implementation(f"implementations.{MODULES[name]}.{task}", (case,))
            for name in ("ours", *peers)
        }

    if task != "grpo":
        return {task: implementations(workload, peers)}
    return {
        "top_p_0.95": implementations(workload, peers),
        "top_p_1": implementations(replace(workload, top_p=1.0), peers),
        "copy_network": implementations(replace(workload, top_p=1.0, policy=PolicyConfig()), []),
    }


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["grpo"])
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
