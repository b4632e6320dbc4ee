"""A recommendation request's context: its time, and whether it is for this session or the next."""

import datetime
from typing import NamedTuple

import numpy as np

from recpilot_jax.data.clickstream import Clickstream, calendar, ordered_histories
from recpilot_jax.data.reading.clock import ADVICE, Clock, own_offset, shown_time
from recpilot_jax.data.reading.times import EARLIEST, LATEST, check_numbers
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.api_types import Time
from recpilot_jax.model.card import Card
from recpilot_jax.model.item_index import as_id
from recpilot_jax.policy.batch import OrderedHistory


class RequestContext(NamedTuple):
    """Whether a request is for the user's current session rather than the next, and its time."""

    in_session: bool = False
    now: int | None = None
    """The time of the request, in microseconds since 1970."""
    now_offset: int = 0
    """The UTC offset that was written in the request's time, `now`, in microseconds."""

    @staticmethod
    def parse(card: Card, in_session: bool, now: Time | None) -> "RequestContext":
        policy = card.policy
        policy.require(
            policy.traits.packed or not in_session, "in_session", "reads events in order"
        )
        policy.require(policy.traits.context or now is None, "now", "reads a request's time")
        if now is None:
            return RequestContext(bool(in_session))
        require(not card.format.sequences, "now cannot be used: the model's log had no times.")
        text = now.isoformat() if isinstance(now, datetime.date) else as_id(now)
        unread = f"Cannot read now, {now!r:.80}. {ADVICE}."
        try:
            check_numbers("", [text])
        except RecPilotError as error:
            raise RecPilotError(unread) from error
        time = Clock(card.format.time_zone).microseconds(text)
        require(time is not None and EARLIEST <= time <= LATEST, unread)
        return RequestContext(bool(in_session), time, own_offset(text) * card.format.own_offsets)

    def require_after(self, last_event: int) -> None:
        if self.now is not None and last_event > self.now:
            raise RecPilotError(
                f"now is {shown_time(self.now)}, and a history has an event after that, at "
                f"{shown_time(last_event)}."
            )

    def histories(
        self,
        card: Card,
        stream: Clickstream,
        start: Rows,
        end: Rows,
        last_session: Rows,
        length: int,
    ) -> OrderedHistory:
        """Builds the network's input from each user's events on known items, `stream[start:end]`.

        A user counts as mid-session only if one of those events is in their `last_session`.
        """
        history = ordered_histories(stream, start, end, card.tokens.first_item, length)
        if card.format.sequences:  # The model was trained with no times, so it gets none.
            history.hour[:] = history.weekday[:] = 0
        (read,) = (end > start).nonzero()
        history.in_session[read] = self.in_session & (
            stream.session[end[read] - 1] == last_session[read]
        )
        if self.now is not None:
            clock = Clock(card.format.time_zone)
            day, hour = clock.days_and_hours(np.array([self.now]), [self.now_offset])
            history.now[:] = 1, *np.concatenate(calendar(day, hour))
            history.now[read, 0] += np.maximum(day - stream.day[end[read] - 1], 0)
        return history
