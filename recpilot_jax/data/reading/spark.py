"""Reads Spark DataFrames through Arrow. Nothing here imports Spark, which is optional."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.extras import import_extra


def is_spark(data: Any) -> bool:
    return hasattr(type(data), "mapInArrow")


def in_utc(batch: Any) -> Any:
    """Drops the Spark session's time zone from an Arrow batch, since it is not the log's own."""
    import pyarrow as pa

    fields = [
        x.with_type(pa.timestamp(x.type.unit, "UTC")) if getattr(x.type, "tz", None) else x
        for x in batch.schema
    ]
    return batch.cast(pa.schema(fields))


def _serialised(batches: Iterator[Any]) -> Iterator[Any]:
    """Runs on an executor, and packs each Arrow batch into one row for the driver to fetch."""
    import pyarrow as pa

    for batch in map(in_utc, batches):
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as x:
            x.write(batch)
        yield pa.record_batch({"batch": [sink.getvalue().to_pybytes()]})


def write_parquet(frame: Any, path: Path) -> None:
    """Streams a DataFrame to a file on the driver, which holds one partition at a time."""
    pa, parquet = (import_extra(name, "spark") for name in ("pyarrow", "pyarrow.parquet"))
    require(not frame.isStreaming, "Give a batch DataFrame, and not a streaming one.")
    writer = None
    with contextlib.ExitStack() as stack, explained():
        for (packed,) in frame.mapInArrow(_serialised, "batch binary").toLocalIterator():
            table = pa.ipc.open_stream(packed).read_all()
            writer = writer or stack.enter_context(parquet.ParquetWriter(path, table.schema))
            writer.write_table(table)
    require(writer is not None, "The table has no rows.")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Reports one of Spark's own errors as bad input, by its first line."""
    from pyspark.errors import PySparkException

    try:
        yield
    except PySparkException as error:
        cause = str(error).strip().partition("\n")[0]
        raise RecPilotError(f"Spark cannot read the table. {cause:.400}") from error
