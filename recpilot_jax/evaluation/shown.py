"""What users did with the lists that each model showed, from the shown log and the event log."""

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
from recpilot_jax.evaluation.metrics import FEWEST_USERS
from recpilot_jax.storage.files import local_copy

VERSION = 1
OUTCOMES = "acted", "bought"


class Rate(NamedTuple):
    """A share of the users that a model answered, with each user's part in its error."""

    value: float
    influence: Float[np.ndarray, "users"]

    @staticmethod
    def of(hits: Float[np.ndarray, "users"], answers: Float[np.ndarray, "users"]) -> "Rate":
        """Counts each user once, since a model can change how many answers a user asks for."""
        has_hit, was_answered = hits > 0, answers > 0
        value = has_hit.sum() / was_answered.sum()
        return Rate(float(value), (has_hit - value * was_answered) / was_answered.sum())

    def less(self, other: "Rate") -> "Rate":
        return Rate(self.value - other.value, self.influence - other.influence)

    def described(self, has_interval: bool, least: float) -> dict[str, float | None]:
        margin = 1.96 * float(np.linalg.norm(self.influence))
        ends = max(self.value - margin, least), min(self.value + margin, 1.0)
        low, high = ends if has_interval else (None, None)
        return {"mean": self.value, "low": low, "high": high}


def read_shown(database: Database, sources: list[str]) -> int:
    """Creates the table `answers`, with each id once, and returns the number of broken lines."""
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
    (lines,), (whole,) = (
        database.row(f"SELECT count(*) FROM lines WHERE {x}") for x in ("true", is_whole)
    )
    require(whole > 0, f"{', '.join(sources)} holds no line of a shown log.")
    return int(lines - whole)


def outcomes(
    database: Database, purchase: int, hours: float, baseline: str | None
) -> dict[str, Any]:
    """Joins `answers` with `events`, and compares each route's models with one of them.

    An event counts for the last answer before it that showed its user the item.
    """
    first, last = database.row("SELECT min(time), max(time) FROM events")
    require(last is not None, "The event log has no events.")
    is_outside = f"time NOT BETWEEN {first - HOUR} AND {last}"
    anonymous, outside = database.row(f"""SELECT count(*) FILTER ("user" = ''),
        count(*) FILTER ("user" != '' AND {is_outside}) FROM answers""")
    database.execute(f"""DELETE FROM answers WHERE "user" = '' OR {is_outside}""")
    doubts = _mismatches(database)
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
        route: _of_route([row[1:] for row in own], baseline, doubts)
        for route, own in itertools.groupby(rows, lambda row: row[0])
    }
    models = sorted({model for own in routes.values() for model in own})
    require(baseline in (None, *models), f"--baseline must be one of {', '.join(models)}.")
    found = {"version": VERSION, "hours": hours, "routes": routes, "cut_short": cut_short}
    return found | {"left_out": {"no_user": anonymous, "outside_the_events": outside}}


def _mismatches(database: Database) -> dict[str, str]:
    """Refuses ids in another spelling than the log's, and names each model with no id of it."""
    doubts, shown = (
        dict[str, str](),
        'SELECT "user", unnest(items) AS item FROM answers WHERE model = {}'.format,
    )
    for kind in ("user", "item"):
        logged = KnownIds(rows_by_id(database, "events", kind), "the event log", kind)
        for (model,) in database.rows("SELECT DISTINCT model FROM answers"):
            rows = rows_by_id(database, f"({shown(literal(model))})", kind)
            if len(logged.check(rows, "the shown log", least_known=None).ids) == len(rows):
                cause = f"The event log has no {kind} of {model}'s answers, so its ids may differ."
                doubts.setdefault(model, cause)
    return doubts


def _of_route(
    rows: list[tuple[Any, ...]], baseline: str | None, doubts: dict[str, str]
) -> dict[str, dict[str, Any]]:
    """Describes each model, the baseline first. By default that is the one that answered first."""
    users, found, rates, spans = 1 + max(row[1] for row in rows), {}, {}, {}
    for model, own in itertools.groupby(rows, lambda row: row[0]):
        user, first, last, *counts = np.array([row[1:] for row in own]).T
        answers, *hits = (np.bincount(user, x, users) for x in counts)
        rates[model] = dict(zip(OUTCOMES, (Rate.of(x, answers) for x in hits), strict=True))
        spans[model] = first.min(), last.max()
        found[model] = {"answers": int(answers.sum()), "users": len(user)}
    base, *others = sorted(found, key=lambda model: (model != baseline, spans[model]))
    described: dict[str, dict[str, Any]] = {}
    for model in (base, *others):
        is_enough = found[model]["users"] >= FEWEST_USERS
        own_rates = {
            name: rate.described(is_enough and model not in doubts, 0.0)
            for name, rate in rates[model].items()
        }
        described[model] = {**found[model], **own_rates}
        if model != base:
            starts, ends = zip(spans[model], spans[base], strict=True)
            is_trial = bool(min(ends) - max(starts) > (max(ends) - min(starts)) / 2)
            causes = {
                doubts.get(model) or doubts.get(base, ""): model in doubts or base in doubts,
                "Nobody acted on a shown item. The ids or the clocks of the two logs may differ.": (
                    not any(rates[x]["acted"].value for x in (model, base))
                ),
                "The two mostly served at different times, so this is no trial.": not is_trial,
                f"A model has under {FEWEST_USERS} users.": (
                    min(found[x]["users"] for x in (model, base)) < FEWEST_USERS
                ),
            }
            doubt = next((cause for cause, holds in causes.items() if holds), None)
            gains = {name: rates[model][name].less(rates[base][name]) for name in OUTCOMES}
            described[model] |= {
                "against": base,
                "gain": {
                    name: gain.described(
                        not doubt and bool(gain.influence.any() or gain.value), -1.0
                    )
                    for name, gain in gains.items()
                },
                "at_the_same_time": is_trial,
                "no_verdict": doubt,
            }
    return described
