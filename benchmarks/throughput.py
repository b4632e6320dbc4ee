"""Times one whole GRPO step beside its peers, on made-up weights and histories.

Each side has a process of its own, so that its peak memory is its own, and the sides take turns.
"""

import argparse
import contextlib
import dataclasses
import importlib
import importlib.util
import json
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from workloads import WORKLOADS, Workload

from recpilot_jax.policy.config import PolicyConfig

SIDES = ("ours", "transformers", "plain_jax")
_step: Callable[[], int]


def _start(side: str, workload: Workload) -> dict[str, Any]:
    """In a side's process: builds its step, and runs it once to compile and warm up."""
    import jax

    global _step
    _step = importlib.import_module(f"step_{side}").make_step(workload)
    return {"first_step_s": _time_step()[0], "jax_device": jax.devices()[0].device_kind}


def _time_step() -> tuple[float, int, float]:
    start = time.perf_counter()
    tokens = _step()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, tokens, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(workload: Workload, sides: list[str], steps: int) -> dict[str, dict[str, Any]]:
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in sides}
        found = {side: workers[side].submit(_start, side, workload).result() for side in sides}
        turns = [
            [workers[side].submit(_time_step).result() for side in sides] for _ in range(steps)
        ]
    for side, timings in zip(sides, zip(*turns, strict=True), strict=True):
        seconds, tokens, memory = zip(*timings, strict=True)
        found[side] |= {
            "median_s": statistics.median(seconds),
            "min_s": min(seconds),
            "max_s": max(seconds),
            "tokens_per_step": statistics.mean(tokens),
            "peak_host_memory_gb": max(memory),
        }
    return found


def _print(title: str, found: dict[str, dict[str, Any]]) -> None:
    print(f"\n{title}\n{'':14}median s   min s   max s  x ours  first s  tokens  peak GB")
    for side, row in found.items():
        print(
            f"{side:14}{row['median_s']:8.3f}{row['min_s']:8.3f}{row['max_s']:8.3f}"
            f"{row['median_s'] / found['ours']['median_s']:8.1f}{row['first_step_s']:9.1f}"
            f"{row['tokens_per_step']:8.0f}{row['peak_host_memory_gb']:9.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="medium")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--peers", nargs="*", choices=SIDES[1:], default=SIDES[1:])
    flags = parser.parse_args()
    if flags.steps < 1:
        parser.error("--steps must be at least 1")
    if flags.json and not flags.json.parent.is_dir():
        parser.error(f"there is no folder {flags.json.parent}")
    if "transformers" in flags.peers and not importlib.util.find_spec("transformers"):
        parser.error("transformers is not installed: run `make peers`, or pass --peers plain_jax")
    # The sides share one accelerator, so none may claim its memory in advance.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    workload, sides = WORKLOADS[flags.workload], ["ours", *dict.fromkeys(flags.peers)]
    cases = {
        "top_p_0.95": (workload, sides),
        "top_p_1": (dataclasses.replace(workload, top_p=1.0), sides),
        "default_policy": (
            dataclasses.replace(workload, top_p=1.0, policy=PolicyConfig()),
            ["ours"],
        ),
    }
    details = {}
    for name, (case, timed) in cases.items():
        details[name] = measure(case, timed, flags.steps)
        _print(f"{flags.workload} ({workload.items:,} made-up items), {name}", details[name])
    if flags.json:
        medians = {side: row["median_s"] for side, row in details["top_p_0.95"].items()}
        figures = medians | {"workload": flags.workload, "cases": details}
        flags.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
