"""Which sessions are trained on and which are held out, and the vocabulary that follows."""

import enum

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.tables import Connection
from recpilot_jax.tokens import PURCHASE


class Role(enum.IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONTEXT = 3
    """After the user's training data and not a target: it serves only as history for the test."""


def split_sessions(connection: Connection, config: DataConfig) -> None:
    """Creates `sessions`, numbered by user and then by day."""
    connection.execute(f"""CREATE TABLE days AS
        SELECT "user", day, bool_or(action = {PURCHASE}) AS buys FROM steps GROUP BY ALL""")
    held_out = _by_global_time(config.holdout_days) if config.holdout_days else _BY_LAST_PURCHASES
    connection.execute(f"""CREATE TABLE sessions AS
        SELECT (row_number() OVER (ORDER BY "user", day) - 1)::INTEGER AS session,
            (dense_rank() OVER (ORDER BY "user") - 1)::INTEGER AS user_number, "user", day,
            CASE
                WHEN day < train_until OR train_until IS NULL THEN {Role.TRAIN}
                WHEN day = first_day THEN {Role.CONTEXT}
                WHEN day = test_day THEN {Role.TEST}
                WHEN day = validation_day THEN {Role.VALIDATION}
                ELSE {Role.CONTEXT}
            END::TINYINT AS role
        FROM days JOIN ({held_out}) USING ("user")""")


_BY_LAST_PURCHASES = """SELECT "user", first_day, last[1] AS test_day, last[2] AS validation_day,
        last[-1] AS train_until
    FROM (SELECT "user", min(day) AS first_day, max(day, 2) FILTER (buys) AS last
        FROM days GROUP BY "user")"""


def _by_global_time(holdout_days: int) -> str:
    """A user's first purchase in each of the log's last two spans of that many days."""
    return f"""SELECT "user", min(day) AS first_day, min(cut) - {holdout_days} AS train_until,
            min(day) FILTER (buys AND day >= cut) AS test_day,
            min(day) FILTER (buys AND day BETWEEN cut - {holdout_days} AND cut - 1)
                AS validation_day
        FROM days, (SELECT max(day) + 1 - {holdout_days} AS cut FROM days) GROUP BY "user" """


def number_items(connection: Connection, config: DataConfig) -> None:
    """Creates `items`: the vocabulary, then the rare items.

    Each is in hashed order, so that a tie between scores says nothing of ids or of popularity.
    """
    connection.execute(f"""CREATE TABLE items AS
        SELECT item, known, (row_number() OVER (
            ORDER BY NOT known, md5_number(concat_ws('/', {config.seed}, 'item', item))
        ) - 1)::INTEGER AS number
        FROM (
            SELECT item,
                sum(if(role = {Role.TRAIN}, count, 0)) >= {config.min_item_events} AS known
            FROM steps JOIN sessions USING ("user", day) GROUP BY item)""")
