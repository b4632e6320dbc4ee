"""Today's model beside yesterday's, on the last days of a log, as a check before a release."""

import logging
import numbers
from typing import Any

import numpy as np

from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.reading.outliers import leave_out_outliers
from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import FEWEST_USERS, paired
from recpilot_jax.model.bundle import Bundle
from recpilot_jax.model.card import Card
from recpilot_jax.model.histories import warn_of
from recpilot_jax.model.own_test import Tested

PASSES = "better", "level"
MAX_LOSS = 0.05
"""A model passes only if a loss of more than this share of the other's NDCG is ruled out."""


def own_test_days(card: Card) -> int:
    return card.data.holdout_days or (card.learnt_from.test_days if card.learnt_from else 0)


def hold_out_last_days(database: Database, layout: LogFormat, days: int, bundle: Bundle) -> None:
    """Moves that many last days of `events` to `test`, and refuses a model that learnt of them."""
    require(
        isinstance(days, numbers.Integral) and 0 < days < 10**5,
        f"The test needs 1 or more days, not {days!r:.40}. Give --test_days or --test.",
    )
    require(not layout.sequences, "The log has no times, so it has no last days. Give --test.")
    leave_out_outliers(database, left_out := LeftOut(layout))
    warn_of(left_out)
    day, purchase = times.day(layout), len(bundle.card.actions) - 1
    first, last = database.row(f"SELECT min({day}), max({day}) FROM events")
    require(first is not None and last - first >= days, f"The log has no more than {days} days.")
    begins = np.datetime64(last + 1 - days, "D")
    if (learnt := bundle.card.learnt_from) is None:
        message = "%s does not record what it learnt from. Be sure that it was before %s."
        logging.getLogger(__name__).warning(message, bundle.folder, begins)
    else:
        require(
            learnt.last_day < str(begins),
            f"{bundle.folder} learnt from sessions up to {learnt.last_day}, and the test days "
            f"begin on {begins}, so its scores would be too high. Compare the `export` folders of "
            "runs that were split by time.",
        )
    database.execute(f"""CREATE TABLE test AS
        SELECT "user", item, utc_offset, time, action = {purchase} AS bought FROM events
        WHERE {day} > {last - days};
        DELETE FROM read WHERE {day} > {last - days}""")
    require(
        bool(database.rows("FROM test WHERE bought LIMIT 1")),
        f"Nothing is bought in the test days, which begin on {begins}.",
    )


def side_by_side(
    ours: Tested, theirs: Tested, digests: tuple[str, str], k: int, max_loss: float
) -> dict[str, Any]:
    """Pairs two models user by user. The verdict is by the 95% interval of the gain in NDCG."""
    require(ours.users == theirs.users, "The two models read the log's purchases differently.")
    gain = {name: paired(own, theirs.per_user[name]) for name, own in ours.per_user.items()}
    ndcg = gain[f"ndcg@{k}"]
    allowed = max_loss * theirs.metrics[f"ndcg@{k}"]
    is_telling = len(ours.users) >= FEWEST_USERS
    verdicts = {
        "worse": ndcg["high"] < 0,
        "better": is_telling and ndcg["low"] > 0,
        "level": digests[0] == digests[1] or (is_telling and ndcg["low"] > -allowed),
    }
    return {
        "verdict": next((name for name, holds in verdicts.items() if holds), "inconclusive"),
        "max_loss": max_loss,
        "gain": gain,
        "model": {"digest": digests[0], **ours.metrics},
        "against": {"digest": digests[1], **theirs.metrics},
    }
