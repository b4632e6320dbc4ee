"""Adds new items to an exported model without training, predicting embeddings from their text."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp

from recpilot_jax.catalogue.text import Description, item_text
from recpilot_jax.model.bundle import SCORES, TABLE, VALUES, Model
from recpilot_jax.model.related import with_descriptions
from recpilot_jax.policy.covisitation import COVISITS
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
    tables = {TABLE: np.concatenate([model.weights[TABLE], rows])}
    if COVISITS in model.weights:
        tables[COVISITS] = np.pad(model.weights[COVISITS], ((0, len(rows)), (0, 0)))
    item_ids = [*model.item_ids[:known], *ids, *rare]
    if model.card.rewards:
        tables |= _reward_values(model, item_ids)
    card = dataclasses.replace(model.card, num_items=known + len(ids))
    return model._replace(card=card, item_ids=item_ids, weights=model.weights | tables)


def _reward_values(model: Model, item_ids: Sequence[str]) -> dict[str, np.ndarray]:
    """Reorders the per-item values of custom GRPO rewards to match `item_ids`. New items get 0."""
    first_item = model.card.tokens.first_item
    tokens = {item: token for token, item in enumerate(model.item_ids, first_item)}
    order = [*range(first_item), *(tokens.get(item, PAD) for item in item_ids)]
    return {name: model.weights[name][order] for name in (VALUES, SCORES)}


def with_described_items(model: Model, texts: Mapping[str, Description]) -> Model:
    """Gives each item of `texts` that has no embedding one that is predicted from its text."""
    known = set(model.item_ids[: model.card.num_items])
    ids = [item for item in texts if item not in known]
    if not ids or model.text is None:
        return model
    model = with_rows(model, ids, model.text.rows([texts[item] for item in ids]))
    described = model.card.described_items + len(ids)
    return model._replace(card=dataclasses.replace(model.card, described_items=described))


def with_added_items(model: Model, texts: Mapping[str, Description]) -> Model:
    """Adds items from their text, and stores the text so that a later export can add them again.

    An item of `texts` that had been marked as not on sale can be recommended again.
    """
    grown = with_described_items(model, texts)
    ids = grown.item_ids[model.card.num_items : grown.card.num_items]
    if ids and model.related and model.text:
        own = {item: item_text(texts[item]) for item in ids}
        grown = grown._replace(related=with_descriptions(model.related, own, model.text.pieces))
    barred = [item for item in model.stock.barred if item not in texts]
    return grown._replace(
        added={**model.added, **{item: texts[item] for item in ids}},
        stock=dataclasses.replace(model.stock, barred=barred),
    )
