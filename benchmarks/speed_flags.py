"""The flags that the speed benchmarks share, and the file that they write."""

import argparse
import importlib.util
import json
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

from recpilot_jax.kernels.choice import FUSED_BACKENDS

TORCH_PEERS = ("compiled_torch", "transformers")
PEERS = (*TORCH_PEERS, "plain_jax")


def parse(parser: argparse.ArgumentParser, *, with_peers: bool = True) -> argparse.Namespace:
    parser.add_argument("--workload", choices=WORKLOADS, default="medium")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    parser.add_argument("--steps", type=int, default=3, help="timed rounds, after one to warm up")
    backends = "auto", "xla", *FUSED_BACKENDS.values()
    parser.add_argument("--kernels", choices=backends, default="auto", help="as RunConfig.kernels")
    if with_peers:
        parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    flags = parser.parse_args()
    if flags.steps < 1:
        parser.error("--steps must be at least 1")
    if flags.json and (flags.json.is_dir() or not flags.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, not {flags.json}")
    if with_peers and set(flags.peers) & set(TORCH_PEERS) and not has_transformers():
        parser.error(
            "torch or transformers is missing: run `make peers`, or pass --peers plain_jax"
        )
    return flags


def has_transformers() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))


def write(path: Path | None, figures: dict[str, Any]) -> None:
    if path:
        path.write_text(json.dumps({"version": 1, "made_up_data": True} | figures, indent=2) + "\n")


def exit_status(cases: dict[str, dict[str, Any]]) -> int:
    return int(any("error" in row for case in cases.values() for row in case.values()))
