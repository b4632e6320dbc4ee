"""Refuses an offline test whose purchases leak into the input histories or the training data."""

from recpilot_jax.data.clickstream import NO_HOUR
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.clock import shown_time
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.reading.split_column import leave_out_repeats
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.bundle import Bundle
from recpilot_jax.model.learnt import (
    NEAR_HOURS,
    PurchaseKeys,
    count_near,
    id_hashes,
    purchase_keys,
    read_learnt,
    were_learnt,
)
from recpilot_jax.model.log_reading import warn_of_left_out

MOST_REPEATS = 0.9
"""A test without times is refused if over this share of its user-item pairs were in training."""
_ADVICE = (
    "Test it on later events, with their times, or test a model that was trained without these. "
    "RUN/final learns from every session of its log."
)
_ITS_RUN = "In its run folder, an export is checked purchase by purchase instead."


def require_no_leak(database: Database, bundle: Bundle, layout: LogFormat) -> None:
    """Refuses a `test` table that overlaps the histories in `events` or the training data."""
    bought = f"FROM events WHERE action = {len(bundle.card.actions) - 1}"
    _require_past_first(database)
    left_out = LeftOut(layout)
    leave_out_repeats(database, left_out, ("test", "bought AND time NOTNULL"), bought, "the past")
    warn_of_left_out(left_out)
    learnt = read_learnt(bundle.folder, bundle.card)
    if learnt.purchases is not None:
        _require_not_in_record(database, learnt.purchases, bought, layout)
    elif learnt.until is not None:
        _require_after_training(database, bundle, learnt.until, bought)


def _require_past_first(database: Database) -> None:
    for user, last, first, users in database.rows("""
        SELECT "user", last, first, count(*) OVER ()
        FROM (SELECT "user", max(time) AS last FROM events GROUP BY 1)
        JOIN (SELECT "user", min(time) AS first FROM test GROUP BY 1) USING ("user")
        WHERE last > first ORDER BY 1 LIMIT 1"""):
        raise RecPilotError(
            f"The past has rows after the test rows of {users:,} user(s), so the scores would be "
            f"too high. User {user!r:.80} has a test row at {shown_time(first)} and a past row at "
            f"{shown_time(last)}."
        )


def _require_not_in_record(
    database: Database, learnt: PurchaseKeys, bought: str, layout: LogFormat
) -> None:
    def purchases(query: str) -> tuple[list[str], list[str], PurchaseKeys]:
        hour = NO_HOUR if layout.sequences else f"coalesce({times.hour(layout)}, {NO_HOUR})"
        found = database.execute(f"""SELECT "user", item, coalesce({times.day(layout)}, 0), {hour}
            FROM ({query}) ORDER BY ALL""").fetchnumpy()
        users, items, day, hours = found.values()
        keys = purchase_keys(id_hashes(users.tolist()), id_hashes(items.tolist()), day, hours)
        return users.tolist(), items.tolist(), keys

    users, items, asked = purchases("FROM test WHERE bought")
    *_, past = purchases(f'FROM ({bought}) SEMI JOIN test USING ("user", item)')
    suspect = were_learnt(learnt, asked, past)
    if not database.rows("FROM test WHERE time NOTNULL LIMIT 1"):
        is_repeat = count_near(learnt, asked, NEAR_HOURS) > 0
        suspect |= is_repeat & (is_repeat.mean() > MOST_REPEATS)
    require(
        not suspect.any(),
        f"The model was trained on {suspect.sum():,} of the test's {len(asked):,} purchases, such "
        f"as user {users[suspect.argmax()]!r:.80} and item {items[suspect.argmax()]!r:.80}, so the "
        f"scores would be too high. {_ADVICE}",
    )


def _require_after_training(database: Database, bundle: Bundle, until: int, bought: str) -> None:
    """Checks for test leakage when only `until`, the time of the last training event, is known.

    `bought` is the SQL query for the purchases in the input histories.
    """
    card = bundle.card
    assert card.learnt_from is not None
    purchases, timed, early = database.row(
        f"SELECT count(*), count(time), count(*) FILTER (time <= {until}) FROM test WHERE bought"
    )
    if timed and not card.format.sequences:
        require(
            not early,
            f"The model was trained on events up to {shown_time(until)}, and {early:,} of the "
            f"test's {purchases:,} purchases are no later, so the scores may be too high. "
            f"{_ADVICE} {_ITS_RUN}",
        )
        return
    (past,) = database.row(f"SELECT count(*) FROM events WHERE time <= {until}")
    require(
        past >= card.learnt_from.events,
        f"The model was trained on {card.learnt_from.events:,} events, and the past has only "
        f"{past:,} from that time. A test with no times may be among the others. "
        f"{_ADVICE} {_ITS_RUN}",
    )
    (repeats,) = database.row(f"""SELECT count(*) FROM (FROM test WHERE bought)
        SEMI JOIN ({bought}) USING ("user", item)""")
    require(
        repeats <= MOST_REPEATS * purchases,
        f"The model was trained on the past, which has {repeats:,} of the test's {purchases:,} "
        f"purchases, so the scores would be too high. {_ADVICE}",
    )
