"""Trains a model's ranker a little further, on some new events."""

import dataclasses
import functools
import itertools
import math

import jax
import numpy as np
from flax import traverse_util

from recpilot_jax.data.in_memory import EventsDataset
from recpilot_jax.data.packing import PackedLoader, packed_shape, packed_tokens
from recpilot_jax.data.split import Flags
from recpilot_jax.errors import Diverged
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.learner.mesh import Share, make_mesh, on_mesh
from recpilot_jax.learner.optimiser import ItemInputs, initial_state
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, Model
from recpilot_jax.model.item_tables import ItemTables
from recpilot_jax.policy.batch import PackedShape
from recpilot_jax.policy.networks.base import Network
from recpilot_jax.policy.sampled_softmax import chances
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.setup.from_data import packed_browsing_weight
from recpilot_jax.updating.new_events import NewEvents

CONTEXT = 256
"""The events before a user's first target that training reads, as many as it does on average."""


class Learner:
    """Takes supervised steps whose only targets are new events. The decoder stays as it is.

    The vocabulary is padded to a round size, so that most days find the step already compiled.
    """

    def __init__(
        self, model: Model, new: NewEvents, learning_rate: float, network: type[Network] | None
    ) -> None:
        """`model` has today's vocabulary, and `new` its item numbers."""
        card, self._new, self._mesh = model.card, new, make_mesh()
        self._card, self._items = card, card.trained_items
        self._config = SupervisedConfig(
            1, learning_rate=learning_rate, table_rate=1.0, table_decay=0.0, session_weight=0.0
        )
        unit = 2 ** (self._items.bit_length() - 3) if self._items > self._config.negatives else 1
        self._padding = -self._items % unit
        tokens = dataclasses.replace(card.tokens, num_items=self._items + self._padding)
        self._spec = PolicySpec(
            card.policy,
            tokens,
            card.opens_with_purchase,
            features=len(card.format.features),
            own_network=network,
        )
        dataset, _ = self._dataset(new.is_new)
        assert card.learnt_from is not None
        self._browsing = packed_browsing_weight(card.learnt_from.sessions * dataset.buys.mean())
        self._shape: PackedShape = packed_shape(dataset, card.policy, self._config.histories)
        self._step = make_supervised_step(self._spec, self._config, self._mesh)
        first = functools.partial(initial_state, config=self._config, by_row=True)
        self._first_state = quick_jit(first, is_brief=True)

    def trained(self, model: Model, targets: Flags) -> Model:
        """Returns the model after one pass over the events `targets`."""
        if not targets.any():
            return model
        dataset, is_target = self._dataset(targets)
        shape, seed = self._shape, int(self._new.events.time[targets].max()) % 2**31
        steps = math.ceil(packed_tokens(dataset) / (shape.rows * shape.length))
        step = self._step.with_rates(Rates.of(dataclasses.replace(self._config, steps=steps)))
        length, share = self._card.policy.session_length, Share(self._mesh, shape.rows)
        loader = PackedLoader(dataset, shape, length, self._browsing, seed, is_target)
        names = traverse_util.flatten_dict(self._spec.shapes(), sep="/")
        table, size = model.weights[TABLE], self._card.tokens.first_item + self._items
        start = {name: model.weights[name] for name in names}
        start[TABLE] = np.pad(table[:size], ((0, self._padding), (0, 0)))
        params = traverse_util.unflatten_dict(start, sep="/")
        state = on_mesh(self._first_state(params, key=jax.random.key(seed)), self._mesh)
        items = ItemInputs(chances=on_mesh(self._chances(model, dataset), self._mesh))
        with keeping_freed_memory():
            for batch in itertools.islice(loader.batches(0, 1, share.rows), steps):
                state, _ = step(state, share.spread(batch), items)
        decoder = self._spec.network.decoder_weights
        weights = flatten({x: own for x, own in state.params.items() if x not in decoder})
        weights[TABLE] = np.vstack([weights[TABLE][:size], table[size:]])
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise Diverged("The update's weights are not finite. Give a lower --learning_rate.")
        return model._replace(weights=model.weights | weights)

    def _dataset(self, targets: Flags) -> tuple[EventsDataset, Flags]:
        """Returns the targets with the events before them, and which of its steps are targets."""
        events, place = self._new.events, np.arange(len(targets))
        coming = np.minimum.accumulate(np.where(targets, place, 2 * len(place))[::-1])[::-1]
        is_own = events.user[np.minimum(coming, len(place) - 1)] == events.user
        is_read = targets | (is_own & (coming < len(place)) & (coming - place <= CONTEXT))
        own = events.only(is_read)
        own = own._replace(item=own.item + self._padding * (own.item >= self._items))
        dataset = EventsDataset(own, self._new.layout, self._card.data, self._spec.tokens, ())
        return dataset, dataset.by_step(targets[is_read])

    def _chances(self, model: Model, dataset: EventsDataset) -> np.ndarray | None:
        """Returns the distribution of negative items, in which padding has no chance."""
        seen = np.bincount(dataset.timeline.item, minlength=self._items)
        users = ItemTables(model.related, model.item_ids).totals().get("users", seen)
        sums = chances(np.log1p(users[: self._items]), self._config.negatives)
        return None if sums is None else np.pad(sums, (0, self._padding), "edge")
