"""A catalogue's titles and attributes, which give initial embeddings and those of new items."""

from typing import NamedTuple

from recpilot_jax.catalogue.attribute_codes import AttributeCodes, Described
from recpilot_jax.catalogue.text import PieceRegression, Pieces, described_bags, item_text
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.store import Dataset
from recpilot_jax.policy.networks.traits import Traits


class CatalogueText(NamedTuple):
    """A tokenised catalogue, ready for the regression from an item's text to its embedding."""

    listed: Fields
    pieces: Pieces
    codes: AttributeCodes
    """The item attribute values that get embeddings, if the network trains on packed sequences."""
    regression: PieceRegression
    """The regression from text features to embeddings, over the items of the vocabulary."""


class TextCache:
    """Caches a run's tokenised catalogue from set-up until export, since tokenising is slow."""

    def __init__(self) -> None:
        self._text: CatalogueText | None = None
        self._pieces: Pieces | None = None

    def of(self, dataset: Dataset, traits: Traits) -> CatalogueText | None:
        """Returns the catalogue's text, or None if there is none or the network cannot use it."""
        if not self._text and traits.item_statistics:
            self._text = _tokenised(dataset, traits, self._pieces)
        return self._text

    def clear(self) -> None:
        """Forgets all but the tokeniser, which does not depend on the vocabulary."""
        self._pieces = self._text.pieces if self._text else self._pieces
        self._text = None


def _tokenised(dataset: Dataset, traits: Traits, pieces: Pieces | None) -> CatalogueText | None:
    own = of_vocabulary(listed := dataset.catalogue(), dataset)
    if not any(map(item_text, own)):
        return None
    pieces = pieces or Pieces.learn(list(filter(None, map(item_text, listed.values()))))
    codes = AttributeCodes.learn(own if traits.packed else [])
    regression = PieceRegression(described_bags(pieces, codes.only_numbers(), own))
    return CatalogueText(listed, pieces, codes, regression)


def of_vocabulary(listed: Fields, dataset: Dataset) -> list[Described]:
    """Returns the catalogue's fields for each item of the vocabulary."""
    return [listed.get(item, {}) for item in dataset.item_ids[: dataset.tokens.num_items]]
