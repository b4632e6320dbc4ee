"""Times how soon `train` reaches the best validation score of RecTools' SASRec, on Amazon Beauty.

Our time is the whole command's, from the log and with nothing compiled. SASRec's is that of its
epochs alone. Both rank all items but the seen ones, for the same validation users.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from peers import sasrec
from studies.sets import SETS

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.run.config import RunConfig

BEAUTY = SETS["beauty"]
SASREC = {"session_max_len": 10, "dropout_rate": 0.5, "lr": 0.004, "batch_size": 128}
PATIENCE = 4


class Point(NamedTuple):
    """A validation NDCG@10, and the seconds that it took to reach."""

    seconds: float
    ndcg: float


def of_sasrec(dataset: Dataset, settings: dict[str, Any]) -> Iterator[Point]:
    """Yields a point for each epoch, until `PATIENCE` of them have brought no new best."""
    validation = HeldOut(dataset, Role.VALIDATION, RunConfig.validation_users)
    unlimited = settings | {"snapshot_epochs": 1, "most_seconds": math.inf}
    scores: list[float] = []
    for ranked, reached in sasrec.SasRec(dataset, validation.sessions).fit(unlimited, seed=0):
        scores.append(float(validation.score(ranked)["ndcg@10"].mean()))
        yield Point(reached["seconds"], scores[-1])
        if max(scores[:-PATIENCE], default=0) == max(scores):
            return


def of_train(log: Path, scratch: Path, network: str) -> Iterator[Point]:
    """Yields a point for each validation that `train` prints, until it ends or GRPO begins."""
    flags = [*BEAUTY.flags, f"--data={log}", "--format=sequences", f"--run_dir={scratch}/run"]
    flags += [f"--gin_file=models/{network}.gin", "--gin.RunConfig.refit=False"]
    command = [sys.executable, "-m", "recpilot_jax.train", "--gin_file=grpo.gin", *flags]
    cold, began = os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")}, time.monotonic()
    cold.pop("JAX_COMPILATION_CACHE_DIR", None)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=cold) as process:
        for line in process.stdout or ():
            if line.startswith("GRPO"):
                process.kill()
                return
            if score := re.search(r"validation NDCG@10 ([\d.]+)", line):
                yield Point(time.monotonic() - began, float(score[1]))
    if (results := scratch / "run/results.json").exists():
        print(
            f"Its test NDCG@10 is {json.loads(results.read_text())['test']['sl']['ndcg@10']:.4f}."
        )


def shown(name: str, points: Iterator[Point]) -> Iterator[Point]:
    for point in points:
        print(f"{name:9}{point.seconds:6.0f} s  NDCG@10 {point.ndcg:.4f}", flush=True)
        yield point


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the logs")
    parser.add_argument(
        "--sasrec", type=json.loads, default={}, metavar="JSON", help=f"changes to {SASREC}"
    )
    parser.add_argument("--network", choices=("causal", "sasrec"), default="causal", help="ours")
    flags = parser.parse_args()
    require(sasrec.PYTHON.exists(), "SASRec is not installed. Run `make quality-peers`.")
    with tempfile.TemporaryDirectory() as scratch:
        dataset = BEAUTY.prepared(flags.data, Path(scratch, "data"))
        ours = list(
            shown("RecPilot", of_train(flags.data / BEAUTY.log, Path(scratch), flags.network))
        )
        require(bool(ours), "train ended before its first validation.")
        theirs = shown("SASRec", of_sasrec(dataset, SASREC | flags.sasrec))
        best = max(theirs, key=lambda point: point.ndcg)
    print(f"SASRec's best is {best.ndcg:.4f}, after {best.seconds:.0f} s.")
    if level := next((point for point in ours if point.ndcg >= best.ndcg), None):
        print(f"We reach it in {level.seconds:.0f} s, {level.seconds / best.seconds:.0%} of that.")
    else:
        print("We do not reach it.")


if __name__ == "__main__":
    main()
