"""Checks every kernel of this device against its formula: at awkward sizes, then a workload's."""

import argparse
import sys

import speed_flags
from timing import machine
from workloads import WORKLOADS

from recpilot_jax.kernels.autotune import try_backends
from recpilot_jax.kernels.checks import Sizes
from recpilot_jax.kernels.choice import backends_to_try


def main() -> None:
    flags = speed_flags.parse(argparse.ArgumentParser(description=__doc__), with_peers=False)
    own, cases = WORKLOADS[flags.workload].trial_sizes, {}
    for name, sizes in {
        "awkward": Sizes(1301, 24, 37, 3, 5, own.dtype),
        flags.workload: own,
    }.items():
        for kernel, by_backend in try_backends(backends_to_try(flags.kernels), sizes).items():
            case = cases[f"{name} {kernel}"] = {}
            for backend, (seconds, fault) in by_backend.items():
                case[backend] = {"error": fault} if fault else {"median_s": seconds}
                print(
                    f"{name:9}{kernel:11}{backend:12}{f'FAILED: {fault}' if fault else 'passed'}",
                    flush=True,
                )
        speed_flags.write(flags.json, {"machine": machine(), "cases": cases})
    sys.exit(speed_flags.exit_status(cases))


if __name__ == "__main__":
    main()
