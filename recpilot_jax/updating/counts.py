"""Brings a model's vocabulary, counts and item statistics up to date with new events.

Every count is a sum over users, so only the histories of users with new events are read.
"""

import dataclasses

import numpy as np
from scipy import sparse

from recpilot_jax.catalogue import item_counts
from recpilot_jax.catalogue.baskets import bought_together
from recpilot_jax.catalogue.cooccurrence import covisitation_table
from recpilot_jax.catalogue.initial_embeddings import row_statistics
from recpilot_jax.catalogue.item_counts import Totals
from recpilot_jax.data.in_memory import EventsDataset
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.split import Flags
from recpilot_jax.data.timeline import Rows
from recpilot_jax.model.bundle import TABLE, Model
from recpilot_jax.model.counted_items import BEST_SELLERS
from recpilot_jax.model.item_tables import ItemTables, item_tables
from recpilot_jax.model.new_items import renumbered
from recpilot_jax.policy.count_tables import STATISTICS, stored_name
from recpilot_jax.policy.covisitation import COVISITS
from recpilot_jax.policy.item_rows import DIRECTION, ItemRows
from recpilot_jax.updating.new_events import NewEvents


def with_vocabulary(model: Model, new: NewEvents) -> tuple[Model, NewEvents, Rows]:
    """Adds the log's unknown items, and gives a row to each item that now has enough events.

    It returns the model, the events with that model's item numbers, and the items with new rows.
    """
    card, ids = model.card, list(dict.fromkeys([*model.item_ids, *new.item_ids]))
    numbers = {item: number for number, item in enumerate(ids)}
    item = np.array([numbers[x] for x in new.item_ids])[new.events.item]
    events = np.bincount(item[new.is_new | new.recounts], minlength=len(ids))
    earlier = 0 if new.recounts else ItemTables(model.related, ids).totals()["events"]
    place, has_enough = np.arange(len(ids)), events + earlier >= card.data.min_item_events
    # Trained items come first, then newly trained, described and rare ones.
    group = np.select(
        [place < card.trained_items, has_enough, place < card.num_items], [0, 1, 2], 3
    )
    order, first_item = np.argsort(group, kind="stable"), card.tokens.first_item
    embedded = first_item + order[: (group < 3).sum()]
    old = np.pad(model.weights[TABLE], ((0, 1), (0, 0)))  # Its last row is of zeros.
    table = np.vstack([old[:first_item], old[np.minimum(embedded, len(old) - 1)]])
    model = renumbered(model, [ids[number] for number in order.tolist()], table)
    card = dataclasses.replace(model.card, described_items=int((group == 2).sum()))
    own = new.events._replace(item=np.argsort(order).astype(np.int32)[item])
    promoted = np.flatnonzero(group[order] == 1)
    return model._replace(card=card), new._replace(events=own, item_ids=model.item_ids), promoted


def recounted(model: Model, new: NewEvents, known: Flags, promoted: Rows) -> Model:
    """Adds the new events among the `known` ones to the model's counts.

    The `promoted` items' embeddings start near those of the items that they are seen with.
    """
    card, hyper, first_item = model.card, model.card.policy.hyper, model.card.tokens.first_item
    stored, is_added = ItemTables(model.related, model.item_ids), new.is_new | new.recounts
    dataset = _dataset(model, new, new.events.only(known))
    counted = dataset.by_step(is_added[known])
    pairs = item_counts.step_pairs(dataset, hyper.pair_reach, counted)
    totals = _totals(model, new, dataset, {} if new.recounts else stored.totals(), pairs)
    if not new.recounts:
        neighbours = model.weights[stored_name("neighbours")][first_item:]
        pairs += item_counts.kept_pairs(neighbours, first_item)
    weights = model.weights | {TABLE: _table(model, totals, pairs, promoted)}
    if card.counts:
        weights |= _counts(model, totals, pairs)
    if COVISITS in weights:
        weights[COVISITS] = np.pad(covisitation_table(dataset), ((0, card.described_items), (0, 0)))
    baskets = bought_together(dataset, counted, None if new.recounts else stored.baskets())
    kept = totals if card.counts else {}
    related = item_tables(model.item_ids, baskets, kept, stored.descriptions())
    return model._replace(weights=weights, related=related)


def _dataset(model: Model, new: NewEvents, events: Events) -> EventsDataset:
    tokens = dataclasses.replace(model.card.tokens, num_items=model.card.trained_items)
    return EventsDataset(events, new.layout, model.card.data, tokens, model.item_ids)


def _totals(
    model: Model, new: NewEvents, dataset: EventsDataset, stored: Totals, pairs: sparse.csr_array
) -> Totals:
    """Replaces, in the `stored` totals, what the dataset's users had added by what they now add."""
    learnt = model.card.learnt_from
    assert learnt is not None
    first, last = (int(np.datetime64(x).astype(int)) for x in (learnt.first_day, learnt.last_day))
    period = first, max(int(dataset.timeline.day.max()), last)
    own = item_counts.item_totals(dataset, period) | {"pairs": pairs.sum(0) + pairs.sum(1)}
    if not stored:
        return own
    stored, before = item_counts.aged(stored, (period[1] - last) / max(period[1] - first, 1)), {}
    if not new.is_new.all():
        before = item_counts.item_totals(_dataset(model, new, new.events.only(~new.is_new)), period)
    return {name: np.maximum(stored[name] + own[name] - before.get(name, 0), 0) for name in own}


def _table(model: Model, totals: Totals, pairs: sparse.csr_array, promoted: Rows) -> ItemRows:
    policy, table = model.card.policy, model.weights[TABLE].copy()
    rows = table[model.card.tokens.first_item :][: model.card.trained_items]
    directions, prior = rows[:, policy.traits.direction], policy.hyper.pseudo_count
    older = directions[: len(rows) - len(promoted)]
    scale = (totals["pairs"][: len(older)] + policy.hyper.pair_shrinkage) ** -0.5
    near = (pairs[promoted] + pairs[:, promoted].T)[:, : len(older)] @ (scale[:, None] * older)
    near *= np.median(np.linalg.norm(older, axis=1)) / np.c_[np.linalg.norm(near, axis=1) + 1e-9]
    users = np.c_[totals["users"][promoted]]
    directions[promoted] += users / (users + prior) * (near - directions[promoted])
    if policy.traits.item_statistics:
        users, buyers, orders = (totals[x][: len(rows)] for x in ("users", "buyers", "orders"))
        rows[:, DIRECTION.stop :] = row_statistics(users, buyers, orders, prior)
    return table


def _counts(model: Model, totals: Totals, pairs: sparse.csr_array) -> dict[str, np.ndarray]:
    card, first_item = model.card, model.card.tokens.first_item
    table = model.weights[stored_name("statistics")].copy()
    columns = item_counts.item_statistics(totals, card.trained_items, card.policy.hyper)
    # An item that only the catalogue has keeps the statistics that its text gave it.
    is_counted = totals["users"] > 0
    is_counted[: card.trained_items] = True
    (items,) = is_counted.nonzero()
    for name, values in (columns | {"is_added": 0 * totals["users"]}).items():
        table[first_item + items, STATISTICS.index(name)] = values[items]
    neighbours = item_counts.nearest_items(pairs, columns["scale"], first_item)
    return {
        stored_name("statistics"): table,
        stored_name("neighbours"): np.pad(neighbours, ((first_item, 0), (0, 0))),
        BEST_SELLERS: item_counts.best_sellers(totals, first_item),
    }
