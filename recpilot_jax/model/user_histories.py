"""Turns users' time-ordered events into the input arrays of an exported model's network."""

import numpy as np

from recpilot_jax.data.clickstream import make_clickstream
from recpilot_jax.data.history_formats import TIMELINE_FORMATS
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.sessions import make_steps
from recpilot_jax.data.timeline import Column, Rows, Timeline
from recpilot_jax.model.card import Card
from recpilot_jax.model.context import RequestContext
from recpilot_jax.model.item_index import Items
from recpilot_jax.policy.batch import AnyHistory

LENGTHS = 32, 128, 256, 512, 1024, 2048, 4096
"""When no sessions are sampled, a history is padded to the first of these lengths that holds it."""


class UserHistories:
    """Builds network inputs from some users' events, without items that the model does not know."""

    def __init__(
        self, card: Card, events: Events, numbers: Items, layout: LogFormat, context: RequestContext
    ) -> None:
        """`numbers` maps each item index in `events` to the model's item index, or to -1."""
        context.require_after(int(events.time.max()))
        self._card, self._context = card, context
        self._format = TIMELINE_FORMATS.get(card.policy.traits.history)
        if self._format:
            steps = make_steps(events, layout)
            steps = steps._replace(item=numbers[steps.item])
            steps = steps.only(steps.item >= 0)
            self._user, known = steps.user, np.flatnonzero(steps.item < card.num_items)
            self._timeline = Timeline(
                steps.item, steps.action, steps.repeats, steps.day, steps.session, known
            )
        else:
            user, whole = make_clickstream(events, layout)
            whole = whole._replace(item=numbers[whole.item])
            self._user, self._stream = user[whole.item >= 0], whole.only(whole.item >= 0)
            self._any_user, self._any_session = user, whole.session

    def lengths(self, users: Column) -> Rows:
        """Returns the length to which each user's history is padded if no sessions are sampled."""
        policy, (start, end) = self._card.policy, spans(self._user, users)
        holding = np.array(LENGTHS)[np.searchsorted(LENGTHS[:-1], end - start, "right")]
        least = 0 if policy.traits.any_length else policy.history_length
        return np.clip(holding, least, policy.history_length)

    def rows(self, users: Column, length: int) -> AnyHistory:
        card, (start, end) = self._card, spans(self._user, users)
        if self._format:
            return self._format.build(self._timeline, start, end, card.tokens.first_item, length)
        last_session = self._any_session[spans(self._any_user, users)[1] - 1]
        return self._context.histories(card, self._stream, start, end, last_session, length)


def spans(owner: Column, users: Column) -> tuple[Rows, Rows]:
    """Returns where each of `users` starts and ends in `owner`, a sorted array of user indices."""
    users = users.astype(owner.dtype)  # Otherwise NumPy would convert the whole column.
    return np.searchsorted(owner, users), np.searchsorted(owner, users, "right")
