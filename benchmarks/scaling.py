"""Draws the GRPO step's time and memory against catalogue size, group size and session length."""

import argparse
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import speed_flags
from timing import Implementation, apart, machine, measure, print_table
from workloads import WORKLOADS, Workload, with_kernels

from recpilot_jax.cli.command import errors_as_messages

AXES = {
    "Items": (4_000, 10_000, 40_000, 100_000, 400_000, 1_000_000),
    "Group size": (2, 4, 8, 16, 32),
    "Session length": (8, 16, 32, 64),
}
TABLES = 5
"""A step holds five tables: the weights, the reference, the gradient and Adam's two moments."""


def varied(workload: Workload, axis: str, value: int) -> Workload:
    if axis == "Items":
        return replace(workload, items=value)
    if axis == "Group size":
        return replace(workload, group=value)
    return replace(workload, policy=replace(workload.policy, session_length=value))


def draw(cases: dict[str, dict[str, Any]], width: int, title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((10, 5.5), layout="constrained")
    figure.suptitle(title)
    for (time, memory), (axis, rows) in zip(
        figure.subplots(2, 3, sharex="col", sharey="row").T, cases.items(), strict=True
    ):
        rows = {int(value): row for value, row in rows.items() if "error" not in row}
        x, guide = list(rows), {"color": "grey", "linestyle": "--", "linewidth": 1}
        low, middle, high = (
            [r[key] for r in rows.values()] for key in ("min_s", "median_s", "max_s")
        )
        time.loglog(x, middle, "o-", label="median and range")
        time.vlines(x, low, high)
        time.plot(x, [middle[-1] * value / x[-1] for value in x], label="in proportion", **guide)
        peaks = [r["peak_device_memory_gb"] or r["peak_host_memory_gb"] for r in rows.values()]
        memory.plot(x, peaks, "o-", label="measured")
        if axis == "Items":
            tables = [peaks[0] + TABLES * 4e-9 * width * (items - x[0]) for items in x]
            memory.plot(x, tables, label="the first, plus five tables' growth", **guide)
            time.set_ylabel("Seconds for a step")
            memory.set_ylabel("Peak memory, GB")
            memory.set_ylim(0, 1.35 * max(peaks))
        time.yaxis.set_major_formatter("{x:g}")
        memory.set_xticks(x, [EngFormatter(sep="")(value) for value in x])
        memory.set_xticks([], minor=True)
        memory.set_xlabel(axis)
        for panel in (time, memory):
            panel.grid(alpha=0.3)
            if axis == "Items":
                panel.legend(loc="upper left")
    figure.savefig(path, dpi=100)


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("scaling.png"))
    flags = speed_flags.parse(parser, with_peers=False)
    if not importlib.util.find_spec("matplotlib"):
        parser.error("matplotlib is not installed: run `make peers`")
    if not flags.plot.parent.is_dir():
        parser.error(f"there is no folder {flags.plot.parent}")
    host, workload = apart(machine), apart(with_kernels, WORKLOADS[flags.workload], flags.kernels)

    cases: dict[str, dict] = {}
    for axis, values in AXES.items():
        implementations = {
            str(x): Implementation("implementations.ours.grpo", (varied(workload, axis, x),))
            for x in values
        }
        cases[axis] = measure(implementations, flags.steps, host)
        print_table(f"{axis} (made-up data)", cases[axis])
        speed_flags.write(flags.json, {"workload": flags.workload, "machine": host, "cases": cases})
    where = f"{host['cores']} CPU cores" if host["platform"] == "cpu" else host["device"]
    title = f"A GRPO step on {where}: the made-up {flags.workload} workload, with one size varied"
    draw(cases, workload.policy.width, title, flags.plot)
    sys.exit(speed_flags.exit_status(cases))


if __name__ == "__main__":
    main()
