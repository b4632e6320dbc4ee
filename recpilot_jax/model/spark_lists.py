"""Makes the lists of a Spark DataFrame's users on the executors, each from its own users' rows."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recpilot_jax.data.reading import spark
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.not_shopping import GUESTS
from recpilot_jax.data.reading.table import SPACES, name_key
from recpilot_jax.errors import RecPilotError, require

ROWS_IN_A_TASK = 250_000
"""A task gets about this many of the log's rows, which bounds an executor's memory."""
_ROW = "recpilot_row"
_INTEGERS = {"tinyint", "smallint", "int", "bigint"}


def spark_lists(
    log: Any,
    top_items: Callable[[Any], Any],
    layouts: Sequence[LogFormat],
    item_ids: Sequence[str],
    has_reasons: bool,
) -> Any:
    """Returns a lazy DataFrame of lists. `top_items` is sent to the executors, for Arrow tables."""
    from pyspark.sql import functions

    require(not log.isStreaming, "Give a batch DataFrame, and not a streaming one.")
    layout, users = _user_columns(log, layouts)
    require(
        not (layout.merge_ids or layout.grouped),
        "Spark shares the rows out by their user, so each row needs its user's id, in one "
        "spelling. Leave out merge_ids, and fill in the user on every row of an order.",
    )
    texts = (functions.btrim(x.cast("string"), functions.lit(SPACES)) for x in users)
    user = functions.coalesce(*(functions.nullif(x, functions.lit("")) for x in texts))
    with spark.explained():
        tasks = max(math.ceil(log.count() / ROWS_IN_A_TASK), 1)
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", item) for item in item_ids)
    user_type = _id_type(log, users)
    item_type = _id_type(log, _columns(log, layout.item)) if are_numbers else "string"
    schema = f"user {user_type}, item {item_type}, score double, rank bigint"
    of_a_task = functools.partial(_lists_of_a_task, top_items, (user_type, item_type))
    # Rows with no user would all go to one task, which would then leave them out.
    guests = GUESTS if "guests" in layout.leaves_out else ()
    rows = log.where(~functions.lower(user).isin("", *guests))
    rows = rows.withColumn(_ROW, functions.monotonically_increasing_id()).repartition(tasks, user)
    in_order = rows.sortWithinPartitions(_ROW).drop(_ROW)
    return in_order.mapInArrow(of_a_task, schema + ", reason string" * has_reasons)


def _columns(log: Any, names: str) -> list[Any]:
    """Returns the columns or struct fields that have one of the `names`, which are as in `a|b`."""
    own, found = {name_key(name): name for name in log.columns}, []
    for name in names.split("|"):
        column, *fields = [name] if name_key(name) in own else name.split(".")
        if name_key(column) in own:
            quoted = "`" + own[name_key(column)].replace("`", "``") + "`"
            found.append(functools.reduce(lambda x, field: x[field], fields, log[quoted]))
    return found


def _user_columns(log: Any, layouts: Sequence[LogFormat]) -> tuple[LogFormat, list[Any]]:
    for layout in layouts:
        if users := _columns(log, layout.user):
            return layout, users
    raise RecPilotError(
        f"The table has no column {layouts[0].user!r}. Its columns are {', '.join(log.columns)}. "
        "Name it as in columns={'user': 'customer_id'}."
    )


def _id_type(log: Any, columns: list[Any]) -> str:
    with spark.explained():
        kinds = {kind for _, kind in log.select(*columns).dtypes}
    return "bigint" if kinds and kinds <= _INTEGERS else "string"


def _lists_of_a_task(
    top_items: Callable[[Any], Any], id_types: tuple[str, str], batches: Iterator[Any]
) -> Iterator[Any]:
    import pyarrow as pa

    if rows := [spark.in_utc(batch) for batch in batches if len(batch)]:
        lists = top_items(pa.Table.from_batches(rows))
        kinds = [pa.int64() if kind == "bigint" else pa.string() for kind in id_types]
        kinds += pa.float64(), pa.int64(), pa.string()
        yield from lists.cast(pa.schema(zip(lists.column_names, kinds, strict=False))).to_batches()
