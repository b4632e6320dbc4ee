"""A dataset made in memory from some users' events, all of which are for training."""

from collections.abc import Sequence

import numpy as np

from recpilot_jax.data.clickstream import make_clickstream
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.split import Flags, Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Timeline, run_starts
from recpilot_jax.policy.tokens import Tokens


class EventsDataset(Dataset):
    """Has a dataset's arrays, with the `timeline` in true order, but no folder and no catalogue."""

    def __init__(
        self,
        events: Events,
        layout: LogFormat,
        config: DataConfig,
        tokens: Tokens,
        item_ids: Sequence[str],
    ) -> None:
        """`events.item` indexes `item_ids`, of which the first are the vocabulary of `tokens`."""
        self.format, self.config, self.tokens, self.item_ids = layout, config, tokens, [*item_ids]
        self.purchase, self.in_session = tokens.num_actions - 1, config.in_session
        user, stream = make_clickstream(events, layout)
        is_known, opens = stream.item < tokens.num_items, np.flatnonzero(run_starts(stream.session))
        self.clickstream = stream
        self.timeline = Timeline._make([*stream[:5], np.flatnonzero(is_known)])
        self.user = run_starts(user)[opens].cumsum(dtype=np.int32) - 1
        self.role = np.full(len(opens), Role.TRAIN, np.int8)
        self.buys = np.logical_or.reduceat(is_known & (stream.action == self.purchase), opens)
        self._start = self._first_click = self._history_end = np.append(opens, len(user))
        self._user_start = np.flatnonzero(run_starts(user))

    def by_step(self, of_events: Flags) -> Flags:
        """Returns each step's flag, which is that of the first of the events that it merges."""
        repeats = self.clickstream.repeats
        return of_events[repeats.cumsum() - repeats]
