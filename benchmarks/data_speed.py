"""Times `prepare` on made-up logs of two sizes, and the loader on the larger."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PAPER_ITEMS = 556_233
EVENTS_OF_A_USER = 170
"""With this many events for each user, 50 million events have about the paper's 288,777 users."""

# Rows are in order of time over two weeks, so each user's are scattered through the file. A user
# shops on four of the days, and a third of their events are on ten items of their own.
_LOG = """COPY (
    WITH drawn AS (
        SELECT range AS n, range * 1209600 // $events AS second,
            (hash(range, 1) % 1000003) / 1000003 AS popularity, hash(range, 2) % 100 AS funnel,
            (hash(range, 3) % ($users * 2 // 7) + second // 86400 * ($users // 14))
                % $users AS shopper
        FROM range($events))
    SELECT 'u' || shopper AS "user",
        CASE WHEN n < $items THEN n WHEN n % 3 = 0 THEN hash(shopper, hash(n, 4) % 10) % $items
            ELSE floor(popularity ** 3 * $items)::BIGINT END AS item,
        CASE WHEN funnel < 89 THEN 'click' WHEN funnel < 92 THEN 'favorite'
            WHEN funnel < 98 THEN 'cart' ELSE 'purchase' END AS action,
        1511481600 + second AS time
    FROM drawn) TO '{path}'"""


def write_log(path: Path, events: int) -> None:
    import duckdb

    sizes = {"events": events, "users": max(events // EVENTS_OF_A_USER, 14), "items": PAPER_ITEMS}
    with duckdb.connect(config={"memory_limit": "500MB"}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(_LOG.format(path=path), sizes)


def time_prepare(log: Path, out: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "recpilot_jax.prepare", f"--data={log}", f"--out={out}"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("prepare failed")
    read = json.loads((out / "summary.json").read_text())["read"]
    return {
        **{name: read[name] for name in ("events", "users", "items")},
        "seconds": time.perf_counter() - start,
        "peak_memory_gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def time_loader(folder: Path) -> dict[str, dict[str, float]]:
    """Times batches of 32 on one core, for training sessions and for those with long histories."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import numpy as np

    from recpilot_jax.data.batches import ExampleLoader
    from recpilot_jax.data.split import Role
    from recpilot_jax.data.store import Dataset
    from recpilot_jax.policy.config import PolicyConfig

    dataset, figures = Dataset(folder), {}
    test = dataset.sessions(Role.TEST)
    for name, sessions in (
        ("training", dataset.training_sessions(browsing=True)),
        ("long_histories", test[dataset.buys[test]]),
    ):
        loader = ExampleLoader(dataset, PolicyConfig(), sessions, 32, seed=0)
        batches = loader.batches(0, 1, np.arange(32))
        lengths = [(b.history.tokens > 0).sum(-1).mean() for b in itertools.islice(batches, 200)]
        start = time.perf_counter()
        made = sum(len(batch.target) for batch in itertools.islice(batches, 8000))
        figures[name] = {
            "examples_per_second": made / (time.perf_counter() - start),
            "mean_history_length": float(sum(lengths) / len(lengths)),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000, help="the larger log's size")
    parser.add_argument("--json", type=Path, help="write the figures to this file")
    flags = parser.parse_args()

    figures: dict[str, Any] = {"made_up_data": True, "prepare": []}
    with tempfile.TemporaryDirectory() as scratch:
        log, out = Path(scratch, "log.csv"), Path(scratch, "prepared")
        for events in (flags.events // 10, flags.events):
            write_log(log, events)
            figures["prepare"].append(time_prepare(log, out))
        figures["loader"] = time_loader(out)
    print(text := json.dumps(figures, indent=2))
    if flags.json:
        flags.json.write_text(text + "\n")


if __name__ == "__main__":
    main()
