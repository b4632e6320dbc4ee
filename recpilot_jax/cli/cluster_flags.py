"""The flags for training on several hosts. The launchers set them by environment variables."""

import argparse
import os
import re

from recpilot_jax.errors import require
from recpilot_jax.learner.cluster import Membership


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "several hosts", "Each defaults to an environment variable, as in RECPILOT_PROCESS_INDEX."
    )
    for name, kind, shown, meaning in (
        ("coordinator_address", str, "HOST:PORT", "process 0's address, or auto to detect it"),
        ("process_count", int, "N", "the number of processes on all hosts"),
        ("process_index", int, "I", "this process's number, counted from 0"),
    ):
        default = os.environ.get(f"RECPILOT_{name.upper()}") or None
        group.add_argument(f"--{name}", type=kind, default=default, metavar=shown, help=meaning)


def membership_of(flags: argparse.Namespace) -> Membership | None:
    """Checks the cluster flags and returns their values, or None for a run on a single host."""
    address, count, index = flags.coordinator_address, flags.process_count, flags.process_index
    if address is None:
        require(
            count is None and index is None,
            "--process_count and --process_index need --coordinator_address.",
        )
        return None
    if address != "auto":
        port = re.fullmatch(r"\S+:(\d{1,5})", address)
        require(
            port is not None and 0 < int(port[1]) < 2**16,
            f"--coordinator_address must be HOST:PORT or auto, not {address!r}.",
        )
        require(
            count is not None and index is not None and 0 <= index < count,
            "--coordinator_address needs a --process_count, and a --process_index from 0 to one "
            f"less than that. They are {count} and {index}.",
        )
    return Membership(address, count, index)
