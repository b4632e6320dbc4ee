"""Runs the LLM's SQL in a subprocess, with limits on time, memory and rows."""

import asyncio
import contextlib
import dataclasses
import json
import math
import os
import re
import sys
from collections.abc import Sequence

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.research import sql_worker
from recpilot_jax.research.shop import Tables
from recpilot_jax.research.tree import Row

LONGEST_QUERY = 4000


@dataclasses.dataclass(frozen=True)
class SqlLimits:
    """The most time, memory and result rows that one of the LLM's SQL queries may have."""

    seconds: float = 10
    megabytes: int = 1000
    rows: int = 20

    def __post_init__(self) -> None:
        require(0 < self.seconds <= 86_400, "--sql_seconds must be above 0, and at most 86,400.")
        require(250 <= self.megabytes <= 10**6, "--sql_megabytes must be from 250 to 1,000,000.")
        require(0 < self.rows <= 1000, "--sql_rows must be from 1 to 1,000.")


async def run_query(query: str, tables: Tables, limits: SqlLimits) -> list[Row]:
    """Runs SQL in a sandbox, and returns up to `limits.rows` + 1 rows, so that a cut shows."""
    require(len(query) <= LONGEST_QUERY, f"A query may have {LONGEST_QUERY:,} characters.")
    order = {
        "query": re.sub(r"^```(sql)?|```$", "", query),
        "files": list(map(str, tables.files)),
        "tables": list(tables.columns),
        "rows": limits.rows,
        "memory": limits.megabytes * 10**6,
        "seconds": math.ceil(limits.seconds),
    }
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", sql_worker.__file__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        # The worker inherits no API key. Unless limited, BLAS would take memory for every core.
        env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        async with asyncio.timeout(limits.seconds):
            output, _ = await worker.communicate(json.dumps(order).encode())
    except TimeoutError:
        raise RecPilotError(f"The query took over {limits.seconds:g} s.") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            worker.kill()
        await worker.wait()
    require(not worker.returncode, "The query needed more memory or time than it may have.")
    result = json.loads(output)
    if "error" in result:
        raise RecPilotError(_with_advice(printable(result["error"]), tables))
    names = result["columns"]
    return [cells_of(names, row) or cells_of(names[:1], ["NULL"]) for row in result["rows"]]


def _with_advice(error: str, tables: Tables) -> str:
    """Rewrites an error about a missing column so that it names the tables that have it.

    DuckDB itself suggests only other columns of the same table.
    """
    missing = re.search(r'Referenced column "(\w+)" not found', error)
    having = [name for name, has in tables.columns.items() if missing and missing[1] in has]
    return f"{missing[0]}. It is in: {', '.join(having)}." if missing and having else error


def cells_of(names: Sequence[str], values: Sequence[object]) -> Row:
    """Turns a query result row into one-line, truncated texts by column name, without nulls."""
    cells: Row = {}
    for place, (name, value) in enumerate(zip(names, values, strict=True)):
        if value is not None:
            text, longest = str(value), sql_worker.LONGEST_CELL
            name = printable(name)
            while name in cells or name in names[:place]:
                name = f"{name}_{place + 1}"
            cells[name] = printable(text[:longest]) + "…" * (len(text) > longest)
    return cells
