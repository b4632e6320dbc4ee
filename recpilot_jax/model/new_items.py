"""Adds new items to an exported model without training, from their text and their vectors."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp

from recpilot_jax.catalogue.text import Description, PieceRegression, item_text
from recpilot_jax.model.bundle import SCORES, TABLE, VALUES, Model, RawVectors
from recpilot_jax.model.counted_items import (
    marked_as_added,
    reduced_vectors,
    renumbered_counts,
    with_described_counts,
)
from recpilot_jax.model.item_tables import with_descriptions
from recpilot_jax.policy.count_tables import stored_name
from recpilot_jax.policy.item_rows import POPULARITY, ItemRows
from recpilot_jax.policy.tokens import PAD

NEW_SHARE = 0.1
"""The most popularity that items added together may have, as a share of the older items' total."""


def with_rows(model: Model, ids: Sequence[str], rows: ItemRows) -> Model:
    """Appends the items `ids` to the model's vocabulary, with `rows` as their embeddings.

    The model may already know some of them as items that were too rare to get an embedding.
    """
    if ids and model.card.policy.traits.item_statistics:
        others = logsumexp(model.weights[TABLE][model.card.tokens.first_item :, POPULARITY])
        rows = rows.copy()
        rows[:, POPULARITY] -= max(logsumexp(rows[:, POPULARITY]) - others - np.log(NEW_SHARE), 0)
    known, added = model.card.num_items, set(ids)
    rare = [item for item in model.item_ids[known:] if item not in added]
    table = np.concatenate([model.weights[TABLE], rows])
    return renumbered(model, [*model.item_ids[:known], *ids, *rare], table)


def renumbered(model: Model, item_ids: list[str], table: ItemRows) -> Model:
    """Returns the model with its items and any new ones in another order, and their `table`."""
    first_item, tables = model.card.tokens.first_item, {TABLE: table}
    tokens = {item: token for token, item in enumerate(model.item_ids, first_item)}
    earlier = np.array([*range(first_item), *(tokens.get(item, PAD) for item in item_ids)])
    if model.card.rewards:  # A new item's values are 0.
        tables |= {name: model.weights[name][earlier] for name in (VALUES, SCORES)}
    tables |= renumbered_counts(model.weights | tables, earlier)
    card = dataclasses.replace(model.card, num_items=len(table) - first_item)
    return model._replace(card=card, item_ids=item_ids, weights=model.weights | tables)


def with_described_items(
    model: Model, texts: Mapping[str, Description], vectors: RawVectors
) -> Model:
    """Gives each item of `texts` that has no embedding one predicted from its text and vector."""
    known = set(model.item_ids[: model.card.num_items])
    can_be_embedded = texts if model.text else vectors if model.projection else ()
    ids = [item for item in texts if item not in known and item in can_be_embedded]
    if not ids:
        return model
    model = with_rows(model, ids, _predicted_rows(model, ids, texts, vectors))
    described = model.card.described_items + len(ids)
    model = model._replace(card=dataclasses.replace(model.card, described_items=described))
    return with_described_counts(model, {item: texts[item] for item in ids}, vectors)


def _predicted_rows(
    model: Model, ids: Sequence[str], texts: Mapping[str, Description], vectors: RawVectors
) -> ItemRows:
    """Returns the mean of the embeddings that an item's text and its vector each predict."""
    by_text = model.text.rows([texts[item] for item in ids]) if model.text else None
    if (own := reduced_vectors(model, ids, vectors)) is None:
        assert by_text is not None
        return by_text
    tokens = model.card.tokens
    trained = slice(tokens.first_item, tokens.size - model.card.described_items)
    regression = PieceRegression.with_vectors(model.weights[stored_name("vectors")][trained])
    slopes = regression.fit(model.weights[TABLE][trained])
    by_vector = own @ slopes[:-1] + slopes[-1]
    if by_text is None:
        return by_vector
    return np.where(own.any(1, keepdims=True), (by_text + by_vector) / 2, by_text)


def with_added_items(model: Model, texts: Mapping[str, Description], vectors: RawVectors) -> Model:
    """Adds items from their text and vectors, and stores those so that a later export can too.

    An item of `texts` that had been marked as not on sale can be recommended again.
    """
    grown = with_described_items(model, texts, vectors)
    ids = grown.item_ids[model.card.num_items : grown.card.num_items]
    grown = marked_as_added(grown, set(ids) - set(model.item_ids))
    if ids and model.related and model.text:
        own = {item: item_text(texts[item]) for item in ids}
        grown = grown._replace(related=with_descriptions(model.related, own, model.text.pieces))
    barred = [item for item in model.stock.barred if item not in texts]
    return grown._replace(
        added={**model.added, **{item: texts[item] for item in ids}},
        added_vectors={**model.added_vectors, **{x: vectors[x] for x in ids if x in vectors}},
        stock=dataclasses.replace(model.stock, barred=barred),
    )
