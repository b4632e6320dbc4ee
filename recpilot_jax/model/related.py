"""Item-to-item lists for a product page: similar items, and complements."""

import functools

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.baskets import Baskets, complement_scores
from recpilot_jax.catalogue.semantic_ids import SemanticIds
from recpilot_jax.errors import RecPilotError
from recpilot_jax.model.bundle import RELATED, Bundle
from recpilot_jax.model.filters import ResolvedFilters, as_mask
from recpilot_jax.model.item_index import ItemIndex, Items
from recpilot_jax.model.item_tables import ItemTables
from recpilot_jax.model.ranking import ScoredItems
from recpilot_jax.policy.count_tables import stored_name

KINDS = "similar", "bought_with"
TEXT_SHARE = 0.7
"""The weight of pretrained vectors, or else text, in a similarity. Embeddings have the rest.

Embeddings alone would find whatever the same shoppers buy, and not an item's substitutes.
"""


class RelatedItems:
    """Finds similar items and items bought together. Each matrix is built on first use."""

    def __init__(self, bundle: Bundle, index: ItemIndex) -> None:
        self._bundle, self._index = bundle, index

    def ranked(self, kind: str, item: object, filters: ResolvedFilters) -> ScoredItems:
        """Returns an item's top related items after filters. `kind` is similar or bought_with."""
        number = self._index.number(item)
        scored = self._similar(number) if kind == "similar" else self._bought_with(number)
        is_open = filters.open_items(len(self._index))[scored.items] & (scored.items != number)
        return scored.at(is_open).best(filters.k, filters.caps)

    def _similar(self, number: int) -> ScoredItems:
        scores, directions = np.zeros(len(self._index), np.float32), self.directions
        if number < len(directions):
            scores[: len(directions)] = directions @ directions[number]
        if (vectors := self._pretrained) is not None and vectors[number].any():
            scores += TEXT_SHARE * (vectors @ vectors[number] - scores)
        elif (bags := self._descriptions) is not None and (own := bags[[number]]).nnz:
            scores += TEXT_SHARE * (bags @ own.toarray()[0] - scores)
        (items,) = scores.nonzero()  # The other items have no text or embedding to compare.
        return ScoredItems(items, scores[items])

    def _bought_with(self, number: int) -> ScoredItems:
        if self.baskets is None:
            raise RecPilotError(
                f"{self._bundle.folder} has no {RELATED}, which holds the counts. Write it again "
                "from its run with `recpilot export`."
            )
        sessions, evidence, exposure = self.baskets
        scores = (row := evidence[[number]]).data
        if evidence is not sessions:  # An export of an earlier release has only the counts.
            scores = complement_scores(scores, np.array(number), row.indices, exposure)
        order = np.argsort(-self._in_baskets[row.indices], kind="stable")
        return ScoredItems(row.indices, scores).at(order)

    def times_together(self, item: int, other: int) -> int:
        """Returns how many training sessions bought both items, or 0 if that was not stored."""
        if self.baskets is None:
            return 0
        return int(max(self.baskets.sessions[item, other], self.baskets.sessions[other, item]))

    def pair_counts(self, items: Items, other: int) -> Float[np.ndarray, "items"]:
        """Returns how often `other` came near each of `items` in training, or 0 if not stored."""
        if self._neighbours is None:
            return np.zeros(len(items))
        tokens, after, before = np.split(self._neighbours[items], 3, 1)
        return (after + before).sum(1, where=tokens == other + self._bundle.card.tokens.first_item)

    def vectors(self, unlisted: Items) -> tuple[list[str], Float[np.ndarray, "items E"]]:
        """Returns the items' ids and embeddings, except for `unlisted`, those not on sale."""
        (listed,) = (~as_mask(unlisted, len(self._index))[: len(self.table)]).nonzero()
        return [self._index.ids[item] for item in listed.tolist()], self.table[listed]

    @functools.cached_property
    def table(self) -> Float[np.ndarray, "vocabulary E"]:
        """The embedding table's rows for the items."""
        return np.asarray(self._bundle.table)[self._bundle.card.tokens.first_item :]

    @functools.cached_property
    def directions(self) -> Float[np.ndarray, "vocabulary D"]:
        """The items' embeddings at unit length, without the table's columns of popularity."""
        rows, policy = self.table, self._bundle.card.policy
        rows = rows[:, : policy.table_width][:, policy.traits.direction]
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)

    @functools.cached_property
    def semantic_ids(self) -> SemanticIds:
        """The items' semantic ids, which quantise unit-length embeddings without popularity."""
        return SemanticIds(self._bundle.item_ids[: len(self.table)], self.directions)

    @functools.cached_property
    def baskets(self) -> Baskets | None:
        return self._tables.baskets()

    @functools.cached_property
    def _in_baskets(self) -> Float[np.ndarray, "items"]:
        """How often each item was bought with any other, to break ties in co-purchase counts."""
        assert self.baskets is not None
        return self.baskets.evidence.sum(1)

    @functools.cached_property
    def _pretrained(self) -> Float[np.ndarray, "items D"] | None:
        return self._counted("vectors")

    @functools.cached_property
    def _neighbours(self) -> Float[np.ndarray, "items 3K"] | None:
        return self._counted("neighbours")

    def _counted(self, name: str) -> np.ndarray | None:
        table = self._bundle.weights.get(stored_name(name))
        return None if table is None else np.asarray(table)[self._bundle.card.tokens.first_item :]

    @functools.cached_property
    def _descriptions(self) -> sparse.csr_array | None:
        return self._tables.descriptions()

    @functools.cached_property
    def _tables(self) -> ItemTables:
        return ItemTables(self._bundle.related, self._bundle.item_ids)
