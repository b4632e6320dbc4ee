"""Compares served models by what users did after their recommendations, as in an A/B test.

It joins the event log with the impression log (`serve --shown_log`), a line for each response.
"""

import contextlib
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.reading.database import Database, file_literal, literal
from recpilot_jax.data.reading.file_lists import files_of
from recpilot_jax.data.reading.sources import reading
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.data.reading.times import HOUR
from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import FEWEST_USERS, Z_95
from recpilot_jax.storage.files import local_copy

VERSION = 1
OUTCOMES = "acted", "bought"


class Rate(NamedTuple):
    """The share of a model's users who acted on a shown item, and each one's influence on it.

    The norm of `influence` is the share's standard error.
    """

    value: float
    influence: Float[np.ndarray, "users"]

    @staticmethod
    def of(hits: Float[np.ndarray, "users"], answers: Float[np.ndarray, "users"]) -> "Rate":
        """Computes the share of served users who acted on a shown item at least once.

        `answers` counts the lists served to each user, and `hits` those that the user acted on.
        Each user counts once, since a model can change how many requests a user makes.
        """
        has_hit, was_answered = hits > 0, answers > 0
        value = has_hit.sum() / was_answered.sum()
        return Rate(float(value), (has_hit - value * was_answered) / was_answered.sum())

    def less(self, other: "Rate") -> "Rate":
        return Rate(self.value - other.value, self.influence - other.influence)

    def described(self, has_interval: bool, least: float) -> dict[str, float | None]:
        margin = Z_95 * float(np.linalg.norm(self.influence))
        ends = max(self.value - margin, float(least)), min(self.value + margin, 1.0)
        low, high = ends if has_interval else (None, None)
        return {"mean": self.value, "low": low, "high": high}


def read_shown(database: Database, sources: list[str]) -> int:
    """Loads impression logs into the table `answers`, and returns the number of malformed lines."""
    with contextlib.ExitStack() as stack, reading(", ".join(sources)):
        files = (stack.enter_context(local_copy(x)) for own in sources for x in files_of(own))
        database.execute(f"""CREATE TABLE lines AS FROM read_json(
            [{", ".join(file_literal(file.resolve()) for file in files)}],
            format = 'newline_delimited', ignore_errors = true, hive_partitioning = false,
            columns = {{version: 'INTEGER', id: 'VARCHAR', time: 'DOUBLE', model: 'VARCHAR',
                route: 'VARCHAR', 'user': 'VARCHAR', items: 'VARCHAR[]'}})""")
    (other,) = database.row(f"SELECT max(version) FROM lines WHERE version != {VERSION}")
    require(other is None, f"A shown log has format version {other}; this release reads {VERSION}.")
    is_whole = "COLUMNS(*) IS NOT NULL"
    database.execute(f"""CREATE TABLE answers AS
        SELECT DISTINCT ON (id) * REPLACE ((time * 1e6)::BIGINT AS time)
        FROM lines WHERE {is_whole}""")
    (lines,) = database.row("SELECT count(*) FROM lines")
    (whole,) = database.row(f"SELECT count(*) FROM lines WHERE {is_whole}")
    require(whole > 0, f"{', '.join(sources)} holds no line of a shown log.")
    return int(lines - whole)


def outcomes(
    database: Database, purchase: int, hours: float, baseline: str | None
) -> dict[str, Any]:
    """Returns the share of users who acted on, or bought, a shown item, by HTTP route and model.

    It reads the tables `answers` (the served lists) and `events`. An event is credited to the last
    list that showed the item to its user, if that was at most `hours` earlier. `purchase` is the
    index of the purchase action, and `baseline` the digest of the control model.
    """
    first, last = database.row("SELECT min(time), max(time) FROM events")
    require(last is not None, "The event log has no events.")
    is_outside = f"time NOT BETWEEN {first - HOUR} AND {last}"
    anonymous, outside = database.row(f"""SELECT count(*) FILTER ("user" = ''),
        count(*) FILTER ("user" != '' AND {is_outside}) FROM answers""")
    database.execute(f"""DELETE FROM answers WHERE "user" = '' OR {is_outside}""")
    warnings = _id_mismatches(database)
    require(
        bool(database.rows('FROM answers SEMI JOIN events USING ("user") LIMIT 1')),
        f"No answer has a user of the event log and lies within its time. Answers with no user: "
        f"{anonymous:,}. Answers before or after the events: {outside:,}.",
    )
    (cut_short,) = database.row(f"SELECT count(*) FROM answers WHERE time > {last - hours * HOUR}")
    rows = database.rows(f"""
        WITH shown AS (SELECT id, "user", time, unnest(items) AS item FROM answers),
        hits AS (
            SELECT id, bool_or(action = {purchase}) AS bought FROM events ASOF JOIN shown
                ON events.user = shown.user AND events.item = shown.item
                    AND events.time > shown.time
            WHERE events.time - shown.time <= {round(hours * HOUR)} GROUP BY id)
        SELECT route, model, dense_rank() OVER (PARTITION BY route ORDER BY "user") - 1,
            min(time), max(time), count(*), count(bought), count(*) FILTER (bought)
        FROM answers LEFT JOIN hits USING (id) GROUP BY route, model, "user" ORDER BY ALL""")
    routes = {
        route: _compare_models([row[1:] for row in own], baseline, warnings)
        for route, own in itertools.groupby(rows, lambda row: row[0])
    }
    models = sorted({model for own in routes.values() for model in own})
    require(baseline in (None, *models), f"--baseline must be one of {', '.join(models)}.")
    found = {"version": VERSION, "hours": hours, "routes": routes, "cut_short": cut_short}
    return found | {"left_out": {"no_user": anonymous, "outside_the_events": outside}}


def _id_mismatches(database: Database) -> dict[str, str]:
    """Returns a warning for each model none of whose users, or items, are in the event log.

    Raises an error if the event and impression logs spell an id differently, as `07` and `7`.
    """
    warnings: dict[str, str] = {}
    for kind in ("user", "item"):
        logged = KnownIds(rows_by_id(database, "events", kind), "the event log", kind)
        for (model,) in database.rows("SELECT DISTINCT model FROM answers"):
            shown = f'SELECT "user", unnest(items) item FROM answers WHERE model = {literal(model)}'
            rows = rows_by_id(database, f"({shown})", kind)
            if len(logged.check(rows, "the shown log", least_known=None).ids) == len(rows):
                cause = f"The event log has no {kind} of {model}'s answers, so its ids may differ."
                warnings.setdefault(model, cause)
    return warnings


def _compare_models(
    rows: list[tuple[Any, ...]], baseline: str | None, warnings: dict[str, str]
) -> dict[str, dict[str, Any]]:
    """Returns each model's action and purchase rates on one HTTP route, and gains over `baseline`.

    `rows` has counts for each model and user. The baseline model comes first in the result, and by
    default is the one that served first.
    """
    users, rates, spans = 1 + max(row[1] for row in rows), {}, {}
    found: dict[str, dict[str, Any]] = {}
    for model, own in itertools.groupby(rows, lambda row: row[0]):
        user, first, last, *counts = np.array([row[1:] for row in own]).T
        answers, *hits = (np.bincount(user, x, users) for x in counts)
        rates[model] = dict(zip(OUTCOMES, (Rate.of(x, answers) for x in hits), strict=True))
        spans[model] = first.min(), last.max()
        has_interval = len(user) >= FEWEST_USERS and model not in warnings
        described = {name: rate.described(has_interval, 0.0) for name, rate in rates[model].items()}
        found[model] = {"answers": int(answers.sum()), "users": len(user), **described}
    base, *others = sorted(found, key=lambda model: (model != baseline, spans[model]))
    for model in others:
        starts, ends = zip(spans[model], spans[base], strict=True)
        overlap = bool(min(ends) - max(starts) > (max(ends) - min(starts)) / 2)
        doubt = warnings.get(model) or warnings.get(base)
        if not any(rates[x]["acted"].value for x in (model, base)):
            doubt = doubt or "Nobody acted on a shown item. The logs' ids or clocks may differ."
        elif not overlap:
            doubt = doubt or "The models mostly served at different times, so this is no A/B test."
        elif min(found[x]["users"] for x in (model, base)) < FEWEST_USERS:
            doubt = doubt or f"A model has under {FEWEST_USERS} users."
        gains = {}
        for name in OUTCOMES:
            gain = rates[model][name].less(rates[base][name])
            gains[name] = gain.described(not doubt and bool(gain.influence.any() or gain.value), -1)
        found[model] |= {"against": base, "gain": gains}
        found[model] |= {"at_the_same_time": overlap, "no_verdict": doubt}
    return {model: found[model] for model in (base, *others)}
