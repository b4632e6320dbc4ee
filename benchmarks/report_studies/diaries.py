"""Builds shoppers' day-by-day events, each day with what a model recommended before it."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

import recpilot_jax
from recpilot_jax import train
from recpilot_jax.data.reading.database import file_literal
from recpilot_jax.errors import require
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.storage.files import replacing
from tests.appliance_shop import SHOPPERS, write_appliance_shop

SETS = {"demo": "The made-up appliance shop", "completejourney": "Complete Journey"}
CUT = "2017-09-01"
"""Complete Journey's policy is trained on the days before this date."""


class Day(NamedTuple):
    record: RecordToReport
    bought: list[str]
    viewed: list[str]


class Shop(NamedTuple):
    catalogue: Path
    format: str
    diaries: list[list[Day]]


def create_shop(name: str, data: Path | None, work: Path, shoppers: int, days: int) -> Shop:
    """Trains a policy and records its lists for each shopper's days, caching both in `work`."""
    work.mkdir(parents=True, exist_ok=True)
    database = duckdb.connect()
    if name == "demo":
        # The same seed gives the same products, and the first shoppers are those trained on.
        trained_on = write_appliance_shop(work / "training_shop")
        source = write_appliance_shop(work / "shop", shoppers=SHOPPERS + 20 * shoppers)
        catalogue, layout = source.catalogue, "default"
        flags = [f"--data={trained_on.log}", f"--items={trained_on.catalogue}"]
        database.execute(f"""CREATE TABLE log AS SELECT user, item, action, time::BIGINT AS time,
            true AS is_later FROM read_csv({file_literal(source.log)}, all_varchar=true)
            WHERE user >= 'made-up-{SHOPPERS:04}'""")
    else:
        require(data is not None, "Complete Journey needs --data, the folder of its Parquet files.")
        catalogue, layout = data / "products.parquet", name
        flags = [f"--data={work / 'before.parquet'}", f"--items={catalogue}"]
        flags += ["--item_columns=item=product_id,title=product_type"]
        database.execute(f"""CREATE TABLE log AS SELECT household_id::VARCHAR AS user,
            product_id::VARCHAR AS item, 'purchase' AS action,
            epoch(transaction_timestamp)::BIGINT AS time,
            transaction_timestamp >= '{CUT}' AS is_later
            FROM read_parquet({file_literal(data / "transactions.parquet")})""")
    database.execute(f"""CREATE TABLE chosen AS FROM log WHERE user IN (
        SELECT user FROM log WHERE is_later GROUP BY user
        HAVING count(DISTINCT time // 86400) >= {days}
        ORDER BY md5(user) LIMIT {shoppers})""")
    kept = work / f"days-{shoppers}x{days}.jsonl"
    if not kept.exists():
        if name != "demo":
            before = "SELECT * EXCLUDE is_later FROM chosen WHERE NOT is_later ORDER BY ALL"
            database.execute(f"COPY ({before}) TO {file_literal(work / 'before.parquet')}")
        run = work / f"run-{shoppers}x{days}"
        with contextlib.redirect_stdout(sys.stderr):
            train.main(
                ["--gin_file=grpo.gin", "--gin_file=models/copy.gin", f"--run_dir={run}", *flags]
            )
        with replacing(kept) as draft, draft.open("w") as file:
            for diary in _diaries(database, recpilot_jax.load(run / "export"), days):
                print(json.dumps(diary), file=file)
    with kept.open() as file:
        lines = map(json.loads, file)
        diaries = [[Day(RecordToReport(**record), *done) for record, *done in own] for own in lines]
    require(len(diaries) == shoppers, f"Only {len(diaries)} shoppers have {days} active days.")
    return Shop(catalogue, layout, diaries)


def _diaries(database: duckdb.DuckDBPyConnection, model: Any, days: int) -> Iterator[list[Any]]:
    rows = database.execute("FROM chosen ORDER BY md5(user), time, item").fetchall()
    by_user = {user: list(own) for user, own in itertools.groupby(rows, key=lambda row: row[0])}
    for user, own in by_user.items():
        history: list[dict[str, Any]] = []
        histories, done = {}, []
        for (is_later, _), day in itertools.groupby(own, lambda row: (row[4], row[3] // 86_400)):
            events = [{"item": row[1], "action": row[2], "time": row[3]} for row in day]
            if is_later and len(done) < days:
                histories[str(len(done))] = list(history)
                bought = [event["item"] for event in events if event["action"] == "purchase"]
                done.append((bought, [event["item"] for event in events]))
            history += events
        records = model.recommend_many(histories)
        yield [[record | {"user": user}, *then] for record, then in zip(records, done, strict=True)]
