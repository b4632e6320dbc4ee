"""Processes of one cluster on this machine, with no launcher, so that each can be killed alone."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

TRAIN = "-m", "recpilot_jax.train"


class Host(NamedTuple):
    process: subprocess.Popen
    output: IO[bytes]

    def said(self) -> str:
        return os.pread(self.output.fileno(), 2**24, 0).decode(errors="replace")


@contextlib.contextmanager
def running(arguments: Sequence[object], processes: int, devices: int) -> Iterator[list[Host]]:
    """Runs Python in several processes with `devices` CPU devices each, and kills them at the end.

    A single process joins no cluster.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        hosts = []
        for index in range(processes):
            own = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
            if processes > 1:
                own["RECPILOT_COORDINATOR_ADDRESS"] = address
                own["RECPILOT_PROCESS_COUNT"] = str(processes)
                own["RECPILOT_PROCESS_INDEX"] = str(index)
            output = stack.enter_context(tempfile.TemporaryFile())
            command = [sys.executable, "-u", *map(str, arguments)]
            process = subprocess.Popen(command, env=os.environ | own, stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)
            hosts.append(Host(process, output))
        yield hosts


def finish(hosts: list[Host], status: int = 0, seconds: float = 900) -> None:
    statuses = [host.process.wait(seconds) for host in hosts]
    if statuses != [status] * len(hosts):
        said = "\n".join(host.said()[-4000:] for host in hosts)
        raise SystemExit(f"error: train ended with {statuses}, and not {status}.\n{said}")
