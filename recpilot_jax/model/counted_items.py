"""Keeps an exported model's counts in step with its items, when items are added to it."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Int

from recpilot_jax.catalogue.category_counts import category_numbers
from recpilot_jax.catalogue.reduced_vectors import Vectors, lookalikes
from recpilot_jax.catalogue.text import Description
from recpilot_jax.model.bundle import TABLE, Model, RawVectors
from recpilot_jax.policy.count_tables import BY_TOKEN, COUNTS, NEIGHBOURS, STATISTICS, stored_name
from recpilot_jax.policy.covisitation import COVISITS, KEPT
from recpilot_jax.policy.item_rows import POPULARITY
from recpilot_jax.policy.tokens import PAD

BEST_SELLERS = f"{COUNTS}/best_sellers"
_TOKEN_COLUMNS = {
    stored_name("neighbours"): slice(NEIGHBOURS),
    stored_name("lookalikes"): slice(None),
    BEST_SELLERS: slice(None),
    COVISITS: slice(KEPT),
}


def renumbered_counts(
    weights: dict[str, np.ndarray], earlier: Int[np.ndarray, "tokens"]
) -> dict[str, np.ndarray]:
    """Returns the counts for new token numbers, given each one's `earlier` number or else PAD.

    A new item has no counts, and takes the popularity that its embedding in `weights` has.
    """
    now = np.zeros(len(earlier), np.float32)
    now[earlier[earlier != PAD]] = np.flatnonzero(earlier != PAD)
    tables = {name: x[earlier] for name, x in weights.items() if BY_TOKEN in name}
    if COVISITS in weights:  # Only the vocabulary has those counts.
        own = earlier[: len(weights[TABLE])]
        tables[COVISITS] = weights[COVISITS][np.where(own < len(weights[COVISITS]), own, PAD)]
    if BEST_SELLERS in weights:
        tables[BEST_SELLERS] = weights[BEST_SELLERS].copy()
        new = 1 + np.flatnonzero(earlier[1 : len(weights[TABLE])] == PAD)
        popularity = weights[TABLE][new, POPULARITY]
        tables[stored_name("statistics")][new, STATISTICS.index("popularity")] = popularity
    for name in tables.keys() & _TOKEN_COLUMNS:
        named = tables[name][..., _TOKEN_COLUMNS[name]]
        named[:] = now[named.astype(int)]
    return tables


def marked_as_added(model: Model, ids: Collection[str]) -> Model:
    """Sets the feature `is_added` of the items `ids`, which earns them `added_item_bonus`."""
    if model.card.counts is None or not ids:
        return model
    tokens = enumerate(model.item_ids, model.card.tokens.first_item)
    statistics = model.weights[stored_name("statistics")].copy()
    statistics[[token for token, item in tokens if item in ids], STATISTICS.index("is_added")] = 1
    return model._replace(weights=model.weights | {stored_name("statistics"): statistics})


def reduced_vectors(model: Model, ids: Sequence[str], vectors: RawVectors) -> Vectors | None:
    """Returns items' vectors as the model's counts hold them, or None if those hold none."""
    if model.projection is None:
        return None
    none = np.zeros_like(model.projection.mean)
    own = [vectors.get(item, none) for item in ids]
    return model.projection.reduced(np.reshape(own, (len(ids), len(none))))


def with_described_counts(
    model: Model, texts: Mapping[str, Description], vectors: RawVectors | None
) -> Model:
    """Gives the model's items in `texts` their categories, and any `vectors` with lookalikes.

    An item keeps its category if `texts` gives it none that the model knows.
    """
    if (about := model.card.counts) is None:
        return model
    tokens = dict(enumerate(model.item_ids, model.card.tokens.first_item))
    tokens = {token: item for token, item in tokens.items() if item in texts}
    rows, fields = list(tokens), (texts[item] for item in tokens.values())
    tables = {"statistics": model.weights[stored_name("statistics")].copy()}
    categories = category_numbers(about, [{} if isinstance(x, str) else x for x in fields])
    stored = tables["statistics"][:, STATISTICS.index("category")]
    stored[rows] = np.where(categories, categories, stored[rows])
    if vectors is not None and model.projection:
        tables["vectors"] = every = model.weights[stored_name("vectors")].copy()
        every[rows] = reduced_vectors(model, list(tokens.values()), vectors)
        tables["lookalikes"] = lookalikes(every, np.ones(len(every), bool)).astype(np.float32)
    return model._replace(weights=model.weights | {stored_name(x): tables[x] for x in tables})
