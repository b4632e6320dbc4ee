"""Creating, polling and deleting a Cloud TPU queued resource, through gcloud."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ABSENT, UNKNOWN = "ABSENT", "UNKNOWN"
"""Two states that the API lacks: the resource does not exist, or gcloud failed to list it."""
PENDING = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING")
DELETE_TRIES = 60
# Without these, a connection to a pre-empted host can stay open for hours.
SSH_OPTIONS = ("-oConnectTimeout=15", "-oServerAliveInterval=15", "-oServerAliveCountMax=4")


@dataclasses.dataclass(frozen=True)
class QueuedResource:
    name: str
    location_flags: list[str]
    """The gcloud flags that name the resource's zone and project."""
    create_flags: list[str]
    internal_ip: bool
    poll_seconds: float

    def list_command(self) -> list[str]:
        return self._gcloud("queued-resources", "list", "--format=json")

    def create_command(self) -> list[str]:
        node = f"--node-id={self.name}"
        return self._gcloud("queued-resources", "create", self.name, node, *self.create_flags)

    def delete_command(self) -> list[str]:
        return self._gcloud("queued-resources", "delete", self.name, "--force")

    def copy_command(self, file: Path) -> list[str]:
        return self._on_every_host("scp", str(file), f"{self.name}:{file.name}")

    def ssh_command(self, command: str) -> list[str]:
        return self._on_every_host("ssh", self.name, f"--command={command}")

    def state(self) -> str:
        listing = run(self.list_command(), capture=True)
        if listing.returncode:
            say(listing.stderr.strip())
            return UNKNOWN
        for resource in json.loads(listing.stdout):
            if resource["name"].endswith(f"/{self.name}"):
                state = resource.get("state", {})
                if "failedData" in state:
                    say(json.dumps(state["failedData"]))
                return state.get("state", "CREATING")
        return ABSENT

    def wait_while_pending(self) -> str:
        """Returns the state once the resource has left the queue and gcloud can be reached."""
        last_printed = None
        while (state := self.state()) in (*PENDING, UNKNOWN):
            if state != last_printed:
                say(f"{self.name} is {state}.")
            last_printed = state
            time.sleep(self.poll_seconds)
        return state

    def delete(self) -> None:
        """Deletes the resource, with retries, since one that is between two states may refuse."""
        for _ in range(DELETE_TRIES):
            if self.state() == ABSENT:
                return
            say(f"Deleting {self.name}.")
            # The output is captured, so that a closed terminal cannot make gcloud fail.
            deletion = run(self.delete_command(), capture=True)
            if deletion.returncode == 0:
                return
            say(deletion.stderr.strip())
            time.sleep(self.poll_seconds)
        by_hand = " ".join(self.delete_command())
        sys.exit(f"error: {self.name} may still exist, and cost money. Run: {by_hand}")

    def _gcloud(self, *words: str) -> list[str]:
        return ["gcloud", "compute", "tpus", *words, *self.location_flags, "--quiet"]

    def _on_every_host(self, verb: str, *words: str) -> list[str]:
        options = [f"--{verb}-flag={option}" for option in SSH_OPTIONS]
        route = ["--internal-ip"] if self.internal_ip else []
        return self._gcloud("tpu-vm", verb, *words, "--worker=all", *options, *route)


def run(
    command: list[str], *, capture: bool = False, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command in a new session, so Ctrl-C misses it and its ssh children can be killed."""
    pipe = subprocess.PIPE if capture else None
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def say(text: str) -> None:
    # A closed terminal must not stop the pod from being deleted.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
