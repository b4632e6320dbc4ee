"""Loads an exported model, and assembles the objects that each do one step of a prediction."""

from collections.abc import Sequence
from typing import Any

from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.model.bundle import Bundle
from recpilot_jax.model.catalogue_reading import match_catalogue
from recpilot_jax.model.filter_resolver import FilterResolver
from recpilot_jax.model.item_index import ItemIndex
from recpilot_jax.model.queries import QueryBuilder
from recpilot_jax.model.reasons import Reasons
from recpilot_jax.model.records import RecordBuilder
from recpilot_jax.model.related import RelatedItems
from recpilot_jax.model.runner import Runner
from recpilot_jax.storage.paths import Location


class Predictor:
    """An exported model, loaded for inference.

    For a request, `resolver` checks the filters, `queries` builds the network's input, `runner`
    runs the network, and `records` builds the recommendation record.
    """

    def __init__(
        self,
        folder: str | Location,
        batch_sizes: Sequence[int] | None = (),
        network: type | None = None,
    ) -> None:
        self.bundle = bundle = Bundle(folder)
        self.card = card = bundle.card
        self.index = index = ItemIndex(bundle.item_ids, card.format, bundle.stock.aliases)
        self.related = RelatedItems(bundle, index)
        self.resolver = FilterResolver(card, index, index.numbers(bundle.stock.barred))
        self.queries = QueryBuilder(card, index)
        self.runner = runner = Runner(bundle, batch_sizes, network)
        self.records = RecordBuilder(bundle, runner, Reasons(bundle, self.related))

    def read_catalogue(self, items: Any, options: ReadOptions = DEFAULT_OPTIONS) -> list[str]:
        """Uses the newer catalogue `items` for filters and explanations. Returns any warnings."""
        columns, unlisted, warnings = match_catalogue(items, options, self.bundle, self.index)
        self.resolver = FilterResolver(self.card, self.index, unlisted, columns)
        reasons = Reasons(self.bundle, self.related, columns.titles)
        self.records = RecordBuilder(self.bundle, self.runner, reasons)
        return warnings
