"""An update's gate, which tests a candidate against yesterday's model on the newest sessions."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from recpilot_jax.data.sessions import session_starts
from recpilot_jax.data.timeline import run_starts
from recpilot_jax.evaluation.metrics import DEPTH, PerUser
from recpilot_jax.evaluation.protocol import Truth
from recpilot_jax.model.card import Card, GateSums
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.histories import ParsedHistories
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.runner import BATCH
from recpilot_jax.updating.new_events import NewEvents

MOST_SESSIONS = 2000
"""The newest half of the new sessions that buy is held out, up to this many."""
ENOUGH_USERS, MOST_POOLED = 500, 14
"""A gate with fewer users is pooled with those of the latest updates, of which 14 are stored."""
LEAST_LOSS, LEAST_USERS = 0.01, 5
"""A loss is clear if it is over 1% of the NDCG, on 5 users or more, and its interval excludes 0."""


class GateTest:
    """Holds out the newest sessions, and scores a model on each user's first one that buys."""

    def __init__(self, new: NewEvents, card: Card, barred: Sequence[str] = ()) -> None:
        """No model may list the items `barred`, so that a change of stock is no gain or loss."""
        events, self._in_session, self._barred = new.events, card.data.in_session, list(barred)
        opens, bought = session_starts(events, new.layout), events.action == len(card.actions) - 1
        (first,), session = opens.nonzero(), opens.cumsum() - 1
        is_eligible = new.is_new[first] & np.logical_or.reduceat(bought, first)
        is_eligible &= ~(bought[first] & self._in_session)
        # Sessions that begin together, as in a log of dates, are ordered by their user at random.
        lot = np.random.default_rng(0).permutation(events.user[-1] + 1)[events.user[first]]
        place = np.argsort(np.lexsort((lot, events.time[first])))
        newest = np.sort(place[is_eligible])[::-1][: min(-(-is_eligible.sum() // 2), MOST_SESSIONS)]
        is_held = place >= newest.min(initial=len(place))
        self.held_out = is_held[session]
        """Marks the events that the candidate does not learn."""
        tested = np.flatnonzero(is_held & is_eligible)
        tested = tested[run_starts(events.user[first[tested]])]
        (purchases,) = (bought & np.isin(session, tested)).nonzero()
        rows, self.users = np.searchsorted(tested, session[purchases]), len(tested)
        pairs = np.unique(np.stack([rows, events.item[purchases]]), axis=1)
        self._rows, self._bought = pairs[0], [new.item_ids[item] for item in pairs[1].tolist()]

        row_of, ends = np.full(events.user[-1] + 1, -1), np.zeros(events.user[-1] + 1, int)
        cuts = purchases[run_starts(rows)] if self._in_session else first[tested]
        row_of[events.user[cuts]], ends[events.user[cuts]] = np.arange(len(cuts)), cuts
        past = events.only(np.arange(len(opens)) < ends[events.user])
        past = past._replace(user=row_of[past.user])
        self._histories = ParsedHistories(past, new.item_ids, new.layout)

    def scores(self, predictor: Predictor) -> PerUser:
        """Returns each tested user's NDCG@10."""
        if not self.users:
            return np.zeros(0)
        asked = Filters(DEPTH, deny=self._barred, in_session=self._in_session, lists_only=True)
        filters, users = predictor.resolver.resolve(asked), range(self.users)
        if len(self._histories.events.user):
            queries = predictor.queries.from_events(users, self._histories, filters)
        else:
            queries = (predictor.queries.new_visitor(filters) for _ in users)
        ranked = np.full((self.users, DEPTH), -1)
        # A whole batch is asked for, so that tomorrow finds this model's program compiled.
        for row, (query, outputs) in enumerate(predictor.runner.run_all(queries, BATCH)):
            items = predictor.runner.ranked(outputs, query.filters).items
            ranked[row, : len(items)] = items
        items = predictor.index.numbers(self._bought)
        return Truth(self._rows, np.where(items < 0, -2, items)).score(ranked)[f"ndcg@{DEPTH}"]


def gate_sums(ours: PerUser, earlier: PerUser) -> GateSums:
    gains = ours - earlier
    return GateSums(len(gains), *map(float, (gains.sum(), gains @ gains, earlier.sum())))


def verdict(today: GateSums, earlier: Sequence[GateSums]) -> dict[str, Any]:
    """Judges today's gate alone, and then, if it has few users, pooled with `earlier` ones."""
    pooled = [today]
    if (alone := _judged(pooled))["is_clear_loss"]:
        return alone
    for sums in earlier:
        if sum(x.users for x in pooled) < ENOUGH_USERS:
            pooled.append(sums)
    return _judged(pooled)


def _judged(gates: Sequence[GateSums]) -> dict[str, Any]:
    users, gains, squares, earlier = map(sum, zip(*map(dataclasses.astuple, gates), strict=True))
    gain, before, margin = gains / max(users, 1), earlier / max(users, 1), 1.0
    if users >= LEAST_USERS:
        variance = max(squares - users * gain**2, 0) / (users - 1)
        margin = float(special.stdtrit(users - 1, 0.975)) * math.sqrt(variance / users)
    return {
        "is_clear_loss": gain + margin < 0 and -gain > LEAST_LOSS * before,
        "updates": len(gates),
        "users": users,
        "earlier_ndcg": before,
        "gain": {"difference": gain, "low": gain - margin, "high": gain + margin},
    }
