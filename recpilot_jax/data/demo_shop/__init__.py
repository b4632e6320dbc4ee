"""A made-up shop for appliances, accessories and supplies. Its products and shoppers do not exist.

`products.py` makes the catalogue, `households.py` the shoppers' hidden state, and `visits.py` holds
the rules by which they shop. This file writes the result.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.demo_shop.products import FIRST_DAY, make_products
from recpilot_jax.data.demo_shop.visits import Visits, blocks_of_visits
from recpilot_jax.data.prepare import Source
from recpilot_jax.data.reading.database import connect, literal
from recpilot_jax.data.timeline import run_starts
from recpilot_jax.errors import require
from recpilot_jax.storage.files import replacing

SHOPPERS = 1200
EVENTS_OF_A_SHOPPER = 67
"""The mean number of events that the rules give a shopper."""
USER_PREFIX = "made-up-"
FILES = LOG, CATALOGUE = "log.csv", "items.csv"
DAY, HOUR = 86_400, 3600


def write_demo_shop(folder: Path, seed: int = 0, shoppers: int = SHOPPERS) -> Source:
    """Writes a made-up shop's `log.csv` and `items.csv`, and returns a `Source` that names them.

    The catalogue depends only on the seed. Memory is bounded for any number of shoppers, since
    they are drawn in blocks and the log is sorted on disk.
    """
    require(shoppers > 0, f"The number of shoppers must be above 0, not {shoppers}.")
    products, clock = make_products(seed), np.random.default_rng([seed, 1])
    folder.mkdir(parents=True, exist_ok=True)
    _write_catalogue(folder / CATALOGUE, products.rows)
    with replacing(folder / LOG) as draft, connect(beside=folder) as database:
        database.execute("CREATE TABLE log (shopper INT, item SMALLINT, action TINYINT, time INT)")
        for block in blocks_of_visits(products, seed, shoppers):
            database.connection.register("block", _columns(block, clock))
            database.execute("INSERT INTO log BY NAME FROM block")
        items = ", ".join(literal(row["item"]) for row in products.rows)
        actions = ", ".join(map(literal, ACTIONS))
        database.execute(f"""COPY (
            SELECT printf('{USER_PREFIX}%04d', shopper) AS user,
                [{items}][item + 1] AS item, [{actions}][action + 1] AS action, time
            FROM (FROM log ORDER BY time, shopper)
        ) TO {literal(draft)} (FORMAT csv, HEADER)""")
    return demo_source(folder)


def demo_source(folder: Path) -> Source:
    """Returns a `Source` that names the files of a made-up shop in `folder`."""
    return Source(folder / LOG, catalogue=folder / CATALOGUE, made_up=True)


def _columns(
    block: Iterable[Visits], clock: np.random.Generator
) -> dict[str, Int[np.ndarray, "events"]]:
    """Returns the log's columns for some visits, with a time of day drawn for each event."""
    parts = []
    for households, (row, item, action) in block:
        opening = clock.integers(7 * HOUR, 21 * HOUR, len(households.day))
        elapsed = clock.integers(15, 240, len(row)).cumsum()
        elapsed -= elapsed[run_starts(row)][row]
        time = (FIRST_DAY + households.day[row]) * DAY + opening[row] + elapsed
        parts.append(np.stack([households.shopper[row], item, action, time], dtype=np.int32))
    return dict(zip(("shopper", "item", "action", "time"), np.hstack(parts), strict=True))


def _write_catalogue(path: Path, rows: list[dict[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
