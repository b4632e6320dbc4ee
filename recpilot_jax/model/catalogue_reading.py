"""Reads a catalogue that is newer than the model, and matches its items to the model's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from recpilot_jax.catalogue.columns import Columns
from recpilot_jax.data.catalogue_vectors import read_vectors
from recpilot_jax.data.id_match import MOST_RESPELT, KnownIds
from recpilot_jax.data.reading.catalogue import Listing, read_listing
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.table import OtherLayout
from recpilot_jax.errors import require
from recpilot_jax.model.bundle import Bundle, Model, RawVectors
from recpilot_jax.model.card import Card
from recpilot_jax.model.item_index import ItemIndex, Items
from recpilot_jax.model.new_items import with_added_items
from recpilot_jax.model.stock import with_model_ids


def read_any_catalogue(
    items: Any, card: Card, item_ids: Sequence[str], options: ReadOptions
) -> Listing:
    """Reads a catalogue with the training catalogue's column names, or else the default ones."""
    layout = options.layout(card.format)
    try:
        listing = read_listing(items, layout, options)
    except OtherLayout as error:
        try:
            listing = read_listing(items, options.layout(LogFormat()), options)
        except OtherLayout:
            raise error from None
    return with_model_ids(listing, item_ids, layout.merge_ids)


def match_catalogue(
    items: Any, options: ReadOptions, bundle: Bundle, index: ItemIndex
) -> tuple[Columns, Items, list[str]]:
    """Returns a catalogue's columns, the model's items that are no longer on sale, and warnings.

    It refuses a catalogue whose ids are not the model's, or that looks partial.
    """
    listing = read_any_catalogue(items, bundle.card, index.ids, options)
    is_partial = bundle.card.format.unlisted_items == "keep"
    choice = options.overrides.get("unlisted_items") or "keep" * is_partial
    listed, most = dict.fromkeys(listing.fields, 1), MOST_RESPELT if choice else 0
    new = index.known.check(listed, "the catalogue", least_known=0, most_respelt=most)
    barred = bundle.stock.barred_by(listing, index.ids, choice)
    columns = Columns(listing.fields, index.ids)
    lacks = "The catalogue lacks {:,} of the model's items, which"
    counts = {
        f"{lacks} are barred from lists.": len(barred),
        f"{lacks} fail every `where` condition.": columns.unlisted - len(barred),
        "The model lacks {:,} of the catalogue's items. `add_items` adds them.": len(new.ids),
    }
    warnings = [sentence.format(count) for sentence, count in counts.items() if count]
    return columns, index.numbers(barred), warnings


def with_catalogue(
    model: Model, items: Any, options: ReadOptions, say: Callable[[str], None]
) -> tuple[Model, Listing]:
    """Returns the model with a catalogue's new items and aliases, and that catalogue."""
    listing = read_any_catalogue(items, model.card, model.item_ids, options)
    listed, known = listing.fields, KnownIds(dict.fromkeys(model.item_ids), "the model")
    known.check(dict.fromkeys(listed, 1), "the catalogue", least_known=None, most_respelt=0)
    stock = dataclasses.replace(model.stock, aliases=listing.aliases | model.stock.aliases)
    vectors = _vectors(model, items, options, say)
    return with_added_items(model._replace(stock=stock), listed, vectors), listing


def _vectors(
    model: Model, items: Any, options: ReadOptions, say: Callable[[str], None]
) -> RawVectors:
    """Reads a catalogue's vectors, or encodes its titles if the model's were made in that way."""
    text_model = model.card.counts.text_model if model.card.counts else ""
    if (found := read_vectors(items, model.card.format, options, text_model)) is None:
        return {}
    if model.projection is None:
        say("The catalogue's vectors are not used, since the model was trained without any.")
        return {}
    width, trained = found.values.shape[1], len(model.projection.mean)
    require(
        width == trained,
        f"The vector of item {found.ids[0]!r} has {width} numbers, and the model's have {trained}.",
    )
    return found.by_id()
