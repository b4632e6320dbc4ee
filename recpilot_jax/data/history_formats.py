"""Builds users' histories as token arrays, in each input format that a network can ask for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recpilot_jax.data.clickstream import ordered_histories
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows, Timeline, action_run_histories, step_histories
from recpilot_jax.policy.batch import History, OrderedHistory


class ClickstreamFormat:
    """The history format that lists a user's events in their true time order."""

    def view(self, dataset: Dataset) -> Dataset:
        """Returns a view of the dataset whose events are in their true time order."""
        return dataset.in_order()

    def most_tokens(self, steps: int) -> int:
        return steps + 1  # A marker stands before the first step.

    def before(self, dataset: Dataset, sessions: Rows, length: int) -> OrderedHistory:
        """Returns the user's history before each session. `dataset` must come from `self.view`."""
        (start, end), first_item = dataset.history_span(sessions), dataset.tokens.first_item
        history = ordered_histories(dataset.clickstream, start, end, first_item, length)
        return history._replace(in_session=(end > dataset.span(sessions)[0]).astype(np.int32))


class TimelineFormat(NamedTuple):
    """The history format that merges a session's events with the same action and item into one."""

    build: Callable[[Timeline, Rows, Rows, int, int], History]
    tokens_for_a_step: int

    def view(self, dataset: Dataset) -> Dataset:
        return dataset

    def most_tokens(self, steps: int) -> int:
        return steps * self.tokens_for_a_step

    def before(self, dataset: Dataset, sessions: Rows, length: int) -> History:
        spans = dataset.history_span(sessions)
        return self.build(dataset.timeline, *spans, dataset.tokens.first_item, length)


TIMELINE_FORMATS = {
    "steps": TimelineFormat(step_histories, 1),
    "action_runs": TimelineFormat(action_run_histories, 2),
}
HISTORY_FORMATS = {"clickstream": ClickstreamFormat()} | TIMELINE_FORMATS
