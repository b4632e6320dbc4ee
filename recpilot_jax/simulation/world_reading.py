"""Reads an interaction log and its catalogue into a `World`, the data of a simulation."""

import datetime
import zoneinfo
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.aliases import Aliases, join_items
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import RATING_COLUMNS, LogFormat
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import require
from recpilot_jax.simulation.world import DAY, PURCHASE, Interactions, Numbers, PriceList, World

MOST_PAIRS, MOST_ITEMS = 2_000_000, 200_000
AMOUNT_COLUMNS = "sales_value|price|unit_price|Lineitem price|amount|revenue"
_IMPLIED_RATINGS = np.array([2, 4, 4, 5])
"""The rating that each action stands for in a log with no ratings, in the order of `ACTIONS`."""


class Setting(NamedTuple):
    """The options `--shopper`, `--split` and `--price_column`, which decide how a log is read."""

    shopper: str = "fast"
    split: str | None = None
    """How the log is split: `random` or `time`. None means `time` only with `--shopper shop`."""
    price_column: str = ""


def read_world(
    log: Any,
    layout: LogFormat,
    catalogue: Catalogue | None,
    seed: int,
    options: ReadOptions = DEFAULT_OPTIONS,
    setting: Setting | None = None,
) -> World:
    """Reads a log for simulation: an entry per (user, item), and per day with `--shopper shop`."""
    shopper, split, price_column = setting or Setting()
    require(0 <= seed < 2**31, f"The seed must be from 0 to {2**31 - 1}, not {seed}.")
    require(shopper in ("fast", "shop"), f"shopper must be fast or shop, not {shopper!r:.40}.")
    require(split in (None, "random", "time"), f"split must be random or time, not {split!r:.40}.")
    is_shop = shopper == "shop"
    require(is_shop or not price_column, "Only --shopper shop reads --price_column.")
    listed = _listed_prices(catalogue, price_column) if is_shop else None
    amount = (price_column or AMOUNT_COLUMNS) if is_shop and not listed else ""
    with connect(options.memory_limit) as database:
        read_log(database, log, layout, ACTIONS, options, RATING_COLUMNS, amount=amount)
        if catalogue:
            catalogue.match_events(database, layout)
        else:
            join_items(database, layout, Aliases())
        offset = _utc_offset(database, layout.time_zone)
        day = f"floor((time // 1000000 + {offset}) / {DAY})" if is_shop else "0"
        database.execute(f"""CREATE TABLE pairs AS SELECT "user", {day} AS day, item,
            max(action) AS action, max(time) // 1000000 AS time,
            coalesce(arg_max(rating, (time, rating)), 0) AS rating FROM events GROUP BY ALL""")
        (count,) = database.row("SELECT count(*) FROM pairs")
        unit = "pairs of a user and an item" + ", counted by day" * is_shop
        message = f"The log has {count:,} {unit}. Give a sample of its users"
        require(count <= MOST_PAIRS, f"{message}, with at most {MOST_PAIRS:,}.")
        users, logged = (
            [id for (id,) in database.rows(f"SELECT DISTINCT {name} FROM pairs ORDER BY 1")]
            for name in ('"user"', "item")
        )
        found = database.execute("""SELECT dense_rank() OVER (ORDER BY "user") - 1 AS u,
            dense_rank() OVER (ORDER BY item) - 1 AS i, action::BIGINT, time, rating
            FROM pairs ORDER BY u, day, i""").fetchnumpy()
        paid = f"FROM events WHERE action = {PURCHASE} AND amount > 0 GROUP BY 1"
        prices = dict(database.rows(f"SELECT item, median(amount) {paid}")) if amount else listed
    require(
        bool(prices) or not price_column,
        f"Neither the catalogue nor the log has prices in a column {price_column!r:.80}.",
    )
    user, item, action, time, given = map(np.asarray, found.values())
    rating = _stars(user, action, np.ceil(given))
    ids = logged + sorted(set(catalogue.ids if catalogue else []) - set(logged))
    require(len(ids) <= MOST_ITEMS, f"There are {len(ids):,} items. The limit is {MOST_ITEMS:,}.")
    pairs = Interactions(user, item, action, time, rating, given > 0)
    price_list = PriceList(np.ones(len(ids), np.float32), "") if is_shop else None
    if prices:
        median = np.median(list(prices.values()))
        of_items = np.array([prices.get(id, median) for id in ids], np.float32)
        price_list = PriceList(of_items, "log" if amount else "catalogue")
    by_time = split == "time" or (is_shop and not split)
    return World(
        users, ids, len(logged), pairs, catalogue, seed, by_time, price_list, offset, layout
    )


def _listed_prices(catalogue: Catalogue | None, column: str) -> dict[str, float] | None:
    names = map(name_key, next(iter(catalogue.fields.values()))) if catalogue else ()
    if catalogue is None or (column and name_key(column) not in names):
        return None
    prices = find_prices(catalogue.fields, column)
    return {id: price for id, price in prices.of_item.items() if price > 0} if prices else None


def _utc_offset(database: Database, zone: str) -> int:
    """Returns the seconds by which the log's zone is ahead of UTC, at the log's end."""
    if zone == "UTC":
        return 0
    (last,) = database.row("SELECT max(time) // 1000000 FROM events")
    offset = datetime.datetime.fromtimestamp(last, zoneinfo.ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _stars(user: Numbers, action: Numbers, given: Float[np.ndarray, "_"]) -> Numbers:
    """Fills the 0s in the ratings `given` with the user's mean, or by action if all are 0."""
    if not given.any():
        return _IMPLIED_RATINGS[action]
    usual = given[given > 0].mean()
    means = (np.bincount(user, given) + usual) / (np.bincount(user, given > 0) + 1)
    return np.where(given > 0, given, means[user].round()).astype(int)
