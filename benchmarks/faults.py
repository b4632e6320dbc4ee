"""Kills a run on the made-up shop at random moments, and compares it with an unbroken run."""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from hosts import TRAIN, Host, finish, running

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.run.training.metric_log import read_metrics

SETTINGS = {
    "RunConfig.checkpoint_seconds": 0,
    "SL_STEPS": 200,
    "GRPO_STEPS": 100,
    "SupervisedConfig.validate_every": 10,
    "SupervisedConfig.patience": 0,
    "GrpoConfig.validate_every": 5,
    "RunConfig.log_every": 4,
    "RunConfig.validation_users": 64,
}


class Kill(NamedTuple):
    """The record of one SIGKILL."""

    host: int
    seconds: float
    """The time from the start of the killed command to the kill."""
    logged_steps: int
    in_a_save: bool
    """Whether the kill left a checkpoint half written."""
    others_ended_after: float


def logged_steps(folder: Path) -> int:
    return sum({row["stage"]: row["step"] for row in read_metrics(folder)}.values())


def half_written(folder: Path) -> set[tuple[Path, int]]:
    found = set()
    for path in folder.glob("checkpoints/*tmp*"):
        try:
            found.add((path, path.stat().st_mtime_ns))
        except FileNotFoundError:
            continue
    return found


def outcome(folder: Path) -> dict[str, Any]:
    """Reads everything of a finished run that must not depend on whether it was interrupted."""
    last = max(folder.glob("checkpoints/*"), key=lambda path: int(path.name))
    arrays, reader = {}, ocp.PyTreeCheckpointer()
    for item in ("state", "best"):
        tree = reader.metadata(last / item).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        arrays[item] = reader.restore(last / item, restore_args=as_numpy)
    return {
        "checkpoint": jax.tree.map(lambda x: x.tobytes(), arrays),
        "export": (folder / "export/weights.safetensors").read_bytes(),
        "metrics": [
            {name: value for name, value in row.items() if not name.endswith(("second", "mfu"))}
            for row in read_metrics(folder)
        ],
        "results": json.loads((folder / "results.json").read_bytes()) | {"throughput": None},
    }


def wait_until(condition: Callable[[], Any], hosts: list[Host]) -> None:
    while not condition():
        if any(host.process.poll() is not None for host in hosts):
            finish(hosts)
            raise SystemExit("error: the run ended before it was killed. Ask for fewer --kills.")
        time.sleep(0.002)


class Trial:
    def __init__(self, flags: Sequence[object], processes: int, devices: int) -> None:
        self._flags, self._size = flags, (processes, devices)

    def running(self, folder: Path) -> Any:
        return running([*TRAIN, *self._flags, f"--run_dir={folder}"], *self._size)

    def run_out(self, folder: Path) -> None:
        with self.running(folder) as hosts:
            finish(hosts)

    def kill(self, folder: Path, step: int, in_a_save: bool, delay: float, host: int) -> Kill:
        """Starts the run, and kills one host `delay` seconds after it has logged `step`.

        With `in_a_save`, the delay counts from the start of the next save after that step.
        """
        began, earlier = time.time(), half_written(folder)
        log = folder / "metrics.jsonl"
        with self.running(folder) as hosts:
            if step:
                wait_until(lambda: log.exists() and log.stat().st_mtime > began, hosts)
                wait_until(lambda: logged_steps(folder) >= step, hosts)
            if in_a_save:
                wait_until(lambda: half_written(folder) - earlier, hosts)
            time.sleep(delay)
            hosts[host].process.kill()
            killed = time.time()
            statuses = [each.process.wait(300) for each in hosts]
        if statuses[host] != -9:
            raise SystemExit(f"error: train ended with {statuses}.\n{hosts[host].said()}")
        left, ended = bool(half_written(folder) - earlier), time.time() - killed
        return Kill(host, killed - began, logged_steps(folder), left, ended)


def moments(kills: int, steps: int, seed: int) -> list[tuple[int, bool, float]]:
    """Draws the moments of the kills, each as (step, whether in a save, delay).

    A sixth fall in start-up, and a tenth in the test and export. Half of the rest fall in saves.
    """
    draw, starting, ending = random.Random(seed), kills // 6, kills // 10
    training = sorted(draw.randint(1, int(0.9 * steps)) for _ in range(kills - starting - ending))
    return [
        *((0, False, draw.uniform(1, 12)) for _ in range(starting)),
        *((n, i % 2 == 0, draw.uniform(0, 0.3 if i % 2 else 0.05)) for i, n in enumerate(training)),
        *((steps, False, draw.uniform(0.5, 3)) for _ in range(ending)),
    ]


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--processes", type=int, default=1, help="one is killed each time")
    parser.add_argument("--cpu_devices", type=int, default=1, help="for each process")
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments of the kills")
    options, others = parser.parse_known_args()
    flags = [
        "--gin_file=grpo.gin",
        "--gin.RunConfig.refit=False",
        *(f"--gin.{k}={v}" for k, v in SETTINGS.items()),
        *others,
    ]
    trial, victims = (
        Trial(flags, options.processes, options.cpu_devices),
        random.Random(options.seed),
    )

    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        trial.run_out(whole)
        print("kill  host  after s  logged steps  in a save  all ended after s", flush=True)
        for number, moment in enumerate(moments(options.kills, logged_steps(whole), options.seed)):
            kill = trial.kill(broken, *moment, victims.randrange(options.processes))
            print("{:4}{:6}{:9.1f}{:14}{!s:>11}{:19.1f}".format(number + 1, *kill), flush=True)
        trial.run_out(broken)
        expected, found = outcome(whole), outcome(broken)
    for name in expected:
        print(f"{name}: {'the same' if found[name] == expected[name] else 'DIFFERENT'}")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
