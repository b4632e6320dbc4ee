"""Checks this machine's accelerator: every kernel against its formula, then the benchmarks.

It needs no data, keeps to a time limit, and writes one file that can be sent to us.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import speed_flags
from throughput import TASKS
from timing import apart, machine
from workloads import WORKLOADS


def run_part(script: str, flags: list[str], seconds: float) -> dict[str, Any]:
    """Runs one benchmark in its own processes, since a faulty kernel can hang a device or crash."""
    with tempfile.TemporaryDirectory() as scratch:
        out, began = Path(scratch, "figures.json"), time.monotonic()
        command = [sys.executable, str(Path(__file__).with_name(script)), *flags, f"--json={out}"]
        process = subprocess.Popen(command, start_new_session=True)
        try:
            status = process.wait(max(seconds, 0))
            ended = {0: "passed", 1: "failed"}.get(status, f"crashed with status {status}")
        except subprocess.TimeoutExpired:
            ended = "ran out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        figures = json.loads(out.read_text()) if out.exists() else {}
    return {"ended": ended, "seconds": round(time.monotonic() - began)} | figures


def main() -> None:
    began, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accelerator.json"))
    parser.add_argument("--workload", choices=WORKLOADS, default="paper")
    parser.add_argument(
        "--minutes", type=float, default=30, help="stop after this long, keeping what was measured"
    )
    parser.add_argument("--cpu", action="store_true", help="go on even with no accelerator")
    flags = parser.parse_args()
    if flags.out.is_dir() or not flags.out.parent.is_dir():
        parser.error(f"--out must name a file in a folder that exists, not {flags.out}")
    host = apart(machine)
    if host["platform"] == "cpu" and not flags.cpu:
        parser.error("JAX sees no accelerator. Install the `cuda` or `tpu` extra, or pass --cpu.")

    shared, parts = [f"--workload={flags.workload}"], {}
    with_torch = speed_flags.has_transformers() and host["platform"] != "tpu"
    peers = ["--peers", *speed_flags.TORCH_PEERS * with_torch, "plain_jax"]

    def do(name: str, script: str, own_flags: list[str], share: float) -> None:
        """Runs one part, within `share` of the time that is left, and saves the figures so far."""
        left = 60 * flags.minutes - (time.monotonic() - began)
        parts[name] = run_part(script, shared + own_flags, share * left)
        speed_flags.write(flags.out, {"workload": flags.workload, "machine": host, "parts": parts})

    do("checks", "kernel_check.py", [], 0.3)
    if parts["checks"]["ended"] not in ("passed", "failed"):
        shared.append("--kernels=xla")
    do("default_network", "throughput.py", [*peers, "--tasks=default"], 0.35)
    do("grpo", "throughput.py", [*peers, "--tasks=grpo"], 0.5)
    if host["platform"] != "cpu":
        do("large", "throughput.py", [*peers, "--tasks=large"], 0.4)
    do("kernels", "kernel_speed.py", peers, 0.6)
    do("other_tasks", "throughput.py", [*peers, "--tasks", *TASKS[2:-1]], 1)
    print("", *(f"{name}: {part['ended']}" for name, part in parts.items()), sep="\n")
    print(f"Wrote {flags.out}")
    sys.exit(any(part["ended"] != "passed" for part in parts.values()))


if __name__ == "__main__":
    main()
