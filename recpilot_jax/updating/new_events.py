"""Reads from a log the events that a model has not learnt, with the histories of their users."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.data.ordering import Events, OrderedLog
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.clock import shown_time
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.outliers import leave_out_outliers
from recpilot_jax.data.reading.tidying import delete_events
from recpilot_jax.data.split import Flags
from recpilot_jax.data.unlisted import RECENT_DAYS
from recpilot_jax.errors import require
from recpilot_jax.model.bundle import Model
from recpilot_jax.model.card import LearntFrom
from recpilot_jax.model.forgotten import forgotten_among
from recpilot_jax.model.item_index import ItemIndex
from recpilot_jax.model.learnt import learnt_until
from recpilot_jax.model.log_reading import read_any_log, warn_of_left_out
from recpilot_jax.updating import plausibility

LEAST_PAST, LEAST_DAYS = 0.8, 25
"""A log needs this share of the model's events, or else a month, which may begin on closed days."""
_GIVE_THE_PAST = (
    "A model holds no user's history, so give the earlier events too, as a folder or a glob of "
    "the days' files."
)
Say = Callable[[str], None]


class NewEvents(NamedTuple):
    """All the events of the users who have new ones, or of all users if `recounts`."""

    events: Events
    item_ids: list[str]
    """The ids that `events.item` indexes."""
    layout: LogFormat
    is_new: Flags
    recounts: bool
    """Whether the model stores no totals to add to, so that the whole log has to be counted."""
    past_events: int
    """The number of the whole log's events from the time that the model has learnt."""
    recent_sales: dict[str, int]


def read_new_events(
    model: Model, log: Any, options: ReadOptions, recounts: bool, checks: bool, say: Say
) -> NewEvents:
    """Scans the log once, and sorts only the events that are kept. `checks` refuses odd days."""
    card, learnt = model.card, model.card.learnt_from
    assert learnt is not None
    until, purchase = learnt_until(learnt), len(card.actions) - 1
    with connect(options.memory_limit) as database:
        layout = read_any_log(database, log, card, options)
        require(not layout.sequences, "An update needs a log with times, to tell what is new.")
        leave_out_outliers(database, left_out := LeftOut(layout))
        warn_of_left_out(left_out)
        index = ItemIndex(model.item_ids, card.format, model.stock.aliases)
        index.match_events(database, layout, "the log")
        past = _past_events(database, learnt, recounts, say)
        is_kept = "true" if recounts else f"time > {until}"
        _leave_out_forgotten(database, model, is_kept, say)
        days = plausibility.recent_days(database, layout, until, purchase)
        require(
            any(not day.is_new for day in days),
            f"The log lacks the model's last {plausibility.USUAL_DAYS} days, up to "
            f"{shown_time(until)}. {_GIVE_THE_PAST}",
        )
        last_time = _last_time_to_learn(database, days, until, say)
        if checks:
            plausibility.require_usual(days)
        sales = database.rows(f"""SELECT item, count(*) FROM events WHERE action = {purchase}
            AND time > {last_time - RECENT_DAYS * times.DAY} GROUP BY 1 ORDER BY 1""")
        delete_events(database, f'"user" NOT IN (SELECT "user" FROM events WHERE {is_kept})')
        ordered = OrderedLog(database, layout, card.data, for_training=True)
        columns = zip(*(part[:-1] for part in ordered.parts()), strict=True)
        events, ids = Events._make([*map(np.concatenate, columns), None]), ordered.item_ids()
    return NewEvents(events, ids, layout, events.time > until, recounts, past, dict(sales))


def _past_events(database: Database, learnt: LearntFrom, recounts: bool, say: Say) -> int:
    """Counts the log's events from the time that the model learnt, and refuses too few."""
    until = learnt_until(learnt)
    past, first = database.row(f"SELECT count(*) FILTER (time <= {until}), min(time) FROM events")
    reaches_back = not recounts and first <= until - LEAST_DAYS * times.DAY
    require(
        past >= LEAST_PAST * learnt.events or reaches_back,
        f"The model learnt {learnt.events:,} events up to {shown_time(until)}, and the log has "
        f"only {past:,} from that time. {_GIVE_THE_PAST}"
        + " The last 30 days are enough."
        * (not recounts),
    )
    if past > learnt.events:
        say(
            f"The log has {past - learnt.events:,} more events up to {shown_time(until)} than the "
            "model learnt. They are read as history, and only `train` would learn from them."
        )
    return max(past, learnt.events)


def _leave_out_forgotten(database: Database, model: Model, among: str, say: Say) -> None:
    if model.forgotten:
        users = (x for (x,) in database.rows(f'SELECT DISTINCT "user" FROM events WHERE {among}'))
        if gone := forgotten_among(model.forgotten, users):
            query = 'DELETE FROM read WHERE "user" IN (SELECT unnest($1::JSON::VARCHAR[]))'
            database.execute(query, [json.dumps(gone)])
            say(f"Forgotten users who are in the log, and are left out: {len(gone):,}.")


def _last_time_to_learn(
    database: Database, days: list[plausibility.Day], until: int, say: Say
) -> int:
    """Deletes the stray events after the last real day, and refuses a log with no new day."""
    new = plausibility.days_to_learn(days)
    last_time = new[-1].last_time if new else until
    waiting = delete_events(database, f"time > {last_time}")
    require(
        bool(new),
        f"The model has learnt the events up to {shown_time(until)}, and the log has "
        f"{f'only {waiting:,} later ones' if waiting else 'no later one'}. "
        "The day's file may be empty, missing or an earlier day's. If the model has learnt wrong "
        "dates, --roll_back undoes its last update.",
    )
    if waiting:
        say(f"{waiting:,} events after {new[-1].date} wait: they are few, or in the future.")
    return last_time
