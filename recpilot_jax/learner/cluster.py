"""Training on several hosts with `jax.distributed`. Only host 0, the leader, writes files."""

import contextlib
import itertools
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from recpilot_jax.errors import RecPilotError

HEARTBEAT_SECONDS = 30
"""A host that sends no heartbeat for this long is taken for dead, and the others exit."""
JOINING_SECONDS = 300
_LONGEST_WAIT_MS = 7 * 24 * 3600 * 1000
"""How long other hosts wait for a live host 0's result. It may be preparing a large event log."""
_task_numbers = itertools.count()


class Membership(NamedTuple):
    """The arguments with which this process joins a cluster through `jax.distributed`."""

    address: str
    """The HOST:PORT of process 0, or `auto` for JAX to ask the cloud or Slurm."""
    process_count: int | None
    process_index: int | None


@contextlib.contextmanager
def joined(membership: Membership | None) -> Iterator[None]:
    """Joins a multi-host cluster for a `with` block. Given None, it does not look for one."""
    if membership is None:
        yield
        return
    address, count, index = membership
    detected, (host, _, port) = address == "auto", address.rpartition(":")
    on_loopback = host.startswith("127.") or host in ("localhost", "[::1]")
    try:
        if index == 0 and not detected:  # JAX crashes on a port that is taken.
            socket.create_server(("127.0.0.1", int(port))).close()
        jax.distributed.initialize(
            None if detected else address,
            count,
            index,
            cluster_detection_method=None if detected else "deactivate",
            coordinator_bind_address=address if on_loopback else None,
            initialization_timeout=JOINING_SECONDS,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError, OSError) as error:
        raise RecPilotError(f"Cannot join the cluster at {address}: {error}") from error
    try:
        yield
    except (RecPilotError, OSError) as error:
        if _all_hosts_fail():
            raise
        _exit_at_once(f"On host {jax.process_index()}: {error}")
    # A broken collective raises either of these.
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        _exit_at_once(
            f"Host {jax.process_index()} cannot go on: {cause}\n"
            "If another host has died, run the same command on all of them to resume."
        )


def _all_hosts_fail() -> bool:
    """Returns whether every other host also calls this within 5 s, having met an error too."""
    try:
        ocp.multihost.get_jax_distributed_client().wait_at_barrier("recpilot/failed", 5000)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _exit_at_once(message: str) -> None:
    """Exits without clean-up, which would wait for hosts that are dead or waiting for this one."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)


def is_leader() -> bool:
    """Returns whether this is host 0, the only one that prints and writes the run's files."""
    return jax.process_index() == 0


def by_leader(task: Callable[[], Any]) -> Any:
    """Runs `task` on host 0 while the others wait, and gives every host its result or its error.

    All hosts must call this. On several hosts, the result goes through JSON.
    """
    if jax.process_count() == 1:
        return task()
    store, key = ocp.multihost.get_jax_distributed_client(), f"recpilot/{next(_task_numbers)}"
    if is_leader():
        try:
            answer = {"result": task()}
        except (RecPilotError, OSError) as error:
            answer = {"error": str(error)}
        store.key_value_set(key, json.dumps(answer))
    answer = json.loads(store.blocking_key_value_get(key, _LONGEST_WAIT_MS))
    if "error" in answer:
        raise RecPilotError(answer["error"])
    return answer["result"]


def on_any_host(flag: bool) -> bool:
    """Returns whether `flag` is true on at least one host. All hosts must call this."""
    return bool(multihost_utils.process_allgather(np.bool_(flag)).any())
