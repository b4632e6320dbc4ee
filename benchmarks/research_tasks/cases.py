"""The test cases. Each is a user's last purchase, which is hidden from the agent's tables."""

import dataclasses
import random
from collections.abc import Sequence

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import Database
from recpilot_jax.errors import require

SPLITS = ("test", "validation")
FEWEST_EARLIER, CANDIDATES = 3, 100
PURCHASE = ACTIONS.index("purchase")


@dataclasses.dataclass(frozen=True)
class Case:
    user: str
    item: str
    time: int
    rating: float | None
    text: str | None
    summary: str | None
    candidates: Sequence[str] = ()
    """The bought item, shuffled among others on which the user has no events."""


def choose(
    database: Database, catalogue: Catalogue, split: str, count: int, seed: int
) -> list[Case]:
    """Chooses a split's cases.

    If the log has reviews, each case has one whose summary is not the shop's own "Five Stars".
    """
    rows = database.rows(f"""WITH last AS (
            FROM events WHERE action = {PURCHASE}
            QUALIFY row_number() OVER (PARTITION BY "user" ORDER BY time DESC, row DESC) = 1
        ), own AS (
            FROM written WHERE text NOTNULL AND NOT regexp_full_match(summary, '\\w+ Stars?')
            QUALIFY row_number() OVER (PARTITION BY "user", item ORDER BY text, summary) = 1
        )
        SELECT "user", item, time, last.rating, text, summary
        FROM last LEFT JOIN own USING ("user", item)
        WHERE (text NOTNULL OR NOT EXISTS (FROM written)) AND (
            SELECT count(DISTINCT e.item) >= {FEWEST_EARLIER} AND NOT bool_or(e.item = last.item)
            FROM events e WHERE e."user" = last."user" AND e.time < last.time)
        ORDER BY "user" """)
    cases = [Case(*row) for row in rows if not catalogue.lacks([row[1]])]
    random.Random(0).shuffle(cases)
    cases, chance = cases[SPLITS.index(split) :: 2][:count], random.Random(seed)
    require(len(cases) == count, f"The {split} users give only {len(cases)} cases.")

    def candidates(case: Case) -> list[str]:
        unmet = database.rows(
            """SELECT item FROM events GROUP BY item HAVING NOT bool_or("user" = ?)
            ORDER BY item""",
            [case.user],
        )
        others = [item for (item,) in unmet if item in catalogue.fields]
        listed = [case.item, *chance.sample(others, min(CANDIDATES - 1, len(others)))]
        return chance.sample(listed, len(listed))

    return [dataclasses.replace(case, candidates=candidates(case)) for case in cases]


def hide(database: Database, cases: Sequence[Case]) -> None:
    """Deletes each case's purchase, with the events and reviews that would give it away.

    Those are the user's events from that moment on, their reviews, and any copy of its review.
    """
    for case in cases:
        since = {"user": case.user, "time": case.time}
        late = '"user" = $user AND time >= $time'
        database.execute(
            f"""DELETE FROM written WHERE lower(text) = lower($text) OR (
                ("user" = $user OR "user" ISNULL) AND item IN (SELECT item FROM events WHERE {late})
            )""",
            since | {"text": case.text},
        )
        database.execute(f"DELETE FROM read WHERE {late}", since)
