"""Compares `top_items` on a local Spark cluster of two executors with that of one process.

It runs on a share of a Parquet log's users and then on all, to see whether memory grows.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import psutil

import recpilot_jax
from recpilot_jax.cli.command import errors_as_messages

sys.path.append(str(Path(__file__).parents[1]))
from tests.spark_cluster import two_executors


@contextlib.contextmanager
def peak_memory() -> Iterator[dict[str, int]]:
    """Yields the most megabytes that any executor's JVM, and any Python worker, has held."""
    marks = {"jvm_mb": "CoarseGrainedExecutorBackend", "python_mb": "pyspark.daemon"}
    peaks, is_over = dict.fromkeys(marks, 0), threading.Event()

    def watch() -> None:
        while not is_over.wait(0.2):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    for name in (x for x in marks if marks[x] in " ".join(process.cmdline())):
                        peaks[name] = max(peaks[name], process.memory_info().rss // 10**6)

    threading.Thread(target=watch, daemon=True).start()
    yield peaks
    is_over.set()


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True, help="an export")
    parser.add_argument("--data", required=True, help="a Parquet log with the default columns")
    flags = parser.parse_args(argv)
    model, found = recpilot_jax.load(flags.model), {}
    with tempfile.TemporaryDirectory() as scratch, two_executors(Path(scratch)) as spark:
        out, log = f"{scratch}/lists", spark.read.parquet(os.fspath(Path(flags.data).resolve()))
        for part in (log.where("hash(user) % 5 = 0"), log):
            began = time.monotonic()
            with peak_memory() as peaks:
                model.top_items(part).write.mode("overwrite").parquet(out)
            found[f"{part.count():,} events"] = peaks | {"seconds": round(time.monotonic() - began)}
        began = time.monotonic()
        alone = duckdb.from_df(model.top_items(flags.data))
        found["one process"] = {"seconds": round(time.monotonic() - began), "rows": len(alone)}
        query = f"""SELECT count(*) FILTER (a.item IS DISTINCT FROM b.item),
            max(abs(a.score - b.score))
            FROM alone a FULL JOIN '{out}/*.parquet' b USING ("user", rank)"""
        found["other items, largest gap in scores"] = alone.query("alone", query).fetchall()[0]
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
