"""Times each kernel on each back end, beside the peers and the machine's roofline."""

import argparse
import sys

import speed_flags
from roofline import rooflines
from timing import Implementation, apart, machine, measure, print_table
from workloads import WORKLOADS

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.kernels.choice import FUSED_BACKENDS, backend_named

CASES = {
    "log_probs": "log_probs",
    "log_probs_gradient": "log_probs",
    "draw_top_p_1": "draw",
    "draw_top_p_0.95": "draw",
    "max_sim": "max_sim",
    "top_k": "top_k",
}
"""The cases that are timed, each with the kernel that it runs."""


@errors_as_messages()
def main() -> None:
    flags = speed_flags.parse(argparse.ArgumentParser(description=__doc__))
    workload, host = WORKLOADS[flags.workload], apart(machine)
    rates, bounds = apart(rooflines, workload, list(CASES))
    print(
        f"On {host['device']}: {rates.matmul_flops / 1e9:,.0f} GFLOP/s, "
        f"{rates.exps / 1e9:,.1f} billion exps a second, {rates.memory_bytes / 1e9:,.0f} GB/s"
    )
    fused = (
        FUSED_BACKENDS.get(host["platform"], "xla") if flags.kernels == "auto" else flags.kernels
    )
    about = {"workload": flags.workload, "machine": host, "rates": rates._asdict()}

    cases: dict[str, dict] = {}
    for case, kernel in CASES.items():
        names = [fused] * (fused != "xla" and kernel in backend_named(fused).kernels)
        names += ["xla"] + ["plain_jax"] * ("plain_jax" in flags.peers)
        implementations = {
            name: Implementation("implementations.kernels_jax.kernel", (workload, case, name))
            for name in names
        }
        if "transformers" in flags.peers:
            implementations["transformers"] = Implementation(
                "implementations.kernels_torch.kernel", (workload, case)
            )
        cases[case], (least, kind) = measure(implementations, flags.steps, host), bounds[case]
        for row in cases[case].values():
            if "median_s" in row:
                row["roofline_share"] = least / row["median_s"]
        print_table(f"{case} (made-up): roofline {1000 * least:.3f} ms, set by {kind}", cases[case])
        speed_flags.write(flags.json, about | {"rooflines": bounds, "cases": cases})
    sys.exit(speed_flags.exit_status(cases))


if __name__ == "__main__":
    main()
