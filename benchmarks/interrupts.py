"""Interrupts `train` and `infer` on the made-up shop at random moments, each from an empty cache.

Every interrupt must end its command with the right status, and leave no traceback, draft or
process. The interrupted run must then end as an unbroken one does.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from faults import outcome

from tests.appliance_shop import write_appliance_shop

SETTINGS = {
    "RunConfig.checkpoint_seconds": 0,
    "SL_STEPS": 100,
    "GRPO_STEPS": 40,
    "SupervisedConfig.validate_every": 20,
    "SupervisedConfig.patience": 0,
    "GrpoConfig.validate_every": 10,
    "RunConfig.refit": False,
}
SIGNALS = signal.SIGINT, signal.SIGTERM
EARLIEST = 0.2
"""Before this many seconds, Python itself may still be starting."""


class Ending(NamedTuple):
    """How a command ended."""

    status: int
    seconds: float
    """The time from the signal, or with none from the start, to the end."""
    faults: list[str]
    last_line: str


def run(command: Sequence[str], work: Path, number: int = 0, after: float | None = None) -> Ending:
    """Runs a command with an empty cache, and sends it the signal `number` after some seconds."""
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryFile("w+") as output:
        (temporary := Path(own, "tmp")).mkdir()
        cache = Path(own, "cache")
        variables = {"XDG_CACHE_HOME": str(cache), "TMPDIR": str(temporary), "JAX_PLATFORMS": "cpu"}
        environment = os.environ | variables
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
            # A shell's & would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        began, expected = time.monotonic(), 0
        try:
            process.wait(after)
        except subprocess.TimeoutExpired:
            # A terminal sends Ctrl-C to the whole group, and a scheduler SIGTERM to one process.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            began, expected = time.monotonic(), 128 + number
            process.wait(300)
        seconds = time.monotonic() - began
        output.seek(0)
        said = output.read()
        left = *work.rglob(".*"), *work.rglob("*-tmp*"), *cache.glob("*/*/"), *temporary.iterdir()
        faults = [f"left {path.name}" for path in left if path.name != "xla"]
    faults += [f"left process {pid}" for pid in _processes_of(process.pid)]
    faults += [word for word in ("Traceback", "Fatal", "Warning:") if word in said]
    if process.returncode != expected:
        faults.append(f"the status is not {expected}")
    lines = [line for line in said.splitlines() if line != "Interrupted."]
    return Ending(process.returncode, seconds, faults, "".join(lines[-1:]))


def _processes_of(session: int) -> list[int]:
    found = []
    for process in psutil.process_iter():
        try:
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
        except (ProcessLookupError, psutil.Error):
            continue
    return found


def interrupt(
    command: Sequence[str], work: Path, count: int, latest: float, draw: random.Random
) -> list[Ending]:
    """Interrupts a command `count` times, once in each equal part of its first `latest` seconds.

    If it has finished by then, the moment is drawn again from the time that it took.
    """
    endings: list[Ending] = []
    part = (latest - EARLIEST) / max(count, 1)
    for turn in range(count):
        number, after = SIGNALS[turn % 2], EARLIEST + part * (turn + draw.random())
        while not (ending := run(command, work, number, after)).status and not ending.faults:
            after = draw.uniform(EARLIEST, ending.seconds)
        endings.append(ending)
        print(
            f"{command[0].partition('.')[2]:8}{number.name:8}{after:8.1f}{ending.status:8}"
            f"{ending.seconds:15.2f}  {'; '.join(ending.faults) or 'none':8}{ending.last_line:.60}",
            flush=True,
        )
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=int, default=12, help="interrupts of train")
    parser.add_argument("--infer", type=int, default=8, help="interrupts of infer")
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments")
    options, others = parser.parse_known_args()
    draw = random.Random(options.seed)

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        shop = write_appliance_shop(work / "shop", shoppers=200)
        train = ["recpilot_jax.train", "--gin_file=grpo.gin", f"--data={shop.log}"]
        train += [f"--items={shop.catalogue}", *(f"--gin.{k}={v}" for k, v in SETTINGS.items())]
        whole, broken = ([*train, *others, f"--run_dir={work / x}"] for x in ("whole", "broken"))
        infer = ["recpilot_jax.infer", f"--model={work}/whole/export", f"--data={shop.log}"]
        infer.append(f"--out={work}/records.jsonl")

        unbroken = [run(whole, work), run(infer, work)]
        if faulty := [ending for ending in unbroken if ending.faults]:
            sys.exit(f"error: {faulty[0]}")
        training, inferring = (ending.seconds for ending in unbroken)
        records = (work / "records.jsonl").read_bytes()
        print(f"Unbroken, train takes {training:.0f} s and infer {inferring:.0f} s.")
        print("command signal   after s  status  ended after s  faults  last line", flush=True)
        endings = interrupt(infer, work, options.infer, inferring, draw)
        # Each command resumes the last, so one that has half of that time reaches the test.
        endings += interrupt(broken, work, options.train, training / 2, draw)
        endings.append(run(broken, work))
        same = {
            "The run": outcome(work / "broken") == outcome(work / "whole"),
            "The records": (work / "records.jsonl").read_bytes() == records,
        }
    for name, is_same in same.items():
        print(f"{name}: {'the same' if is_same else 'DIFFERENT'}")
    sys.exit(not all(same.values()) or any(ending.faults for ending in endings))


if __name__ == "__main__":
    main()
