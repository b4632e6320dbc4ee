"""Tracks which of a model's items are on sale, by its training catalogue or a newer one."""

import dataclasses
from collections.abc import Mapping, Sequence

from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.reading.aliases import Aliases
from recpilot_jax.data.reading.catalogue import Fields, Listing
from recpilot_jax.data.unlisted import require_whole_catalogue


@dataclasses.dataclass(frozen=True)
class Stock:
    """An exported model's `stock.json`: items not on sale, recent sales, and item id aliases."""

    barred: Sequence[str] = ()
    """The items that are never recommended, since the catalogue no longer lists them."""
    recent_sales: Mapping[str, int] = dataclasses.field(default_factory=dict)
    aliases: Aliases = dataclasses.field(default_factory=Aliases)

    def barred_by(self, listing: Listing, item_ids: Sequence[str], choice: str) -> list[str]:
        """Returns the items to stop recommending, given the newer catalogue `listing`.

        `choice` is the value of `--unlisted_items`: `keep` still recommends items that are merely
        absent. With no choice, a catalogue that lacks many recently sold items is refused as
        partial. If the export stores no sales, every item counts as sold once.
        """
        unlisted, gone = [x for x in item_ids if x not in listing.fields], {*self.barred}
        in_doubt = dict.fromkeys(
            x for x in unlisted if x not in gone and x not in listing.withdrawn
        )
        if not choice:
            require_whole_catalogue(in_doubt, self.recent_sales or dict.fromkeys(item_ids, 1))
        return [x for x in unlisted if choice != "keep" or x not in in_doubt]


def with_model_ids(listing: Listing, item_ids: Sequence[str], merges_ids: bool) -> Listing:
    """Returns the catalogue with each product that the model knows renamed to the model's id."""
    listed = {item: listing.aliases.item_of(item) for item in item_ids}
    if merges_ids:
        listed |= KnownIds(listing.fields, "").unknown(dict.fromkeys(item_ids, 1)).respelt
    own: Fields = {x: listing.fields[id] for x, id in listed.items() if id in listing.fields}
    matched = {*listed.values()}
    others = {item: row for item, row in listing.fields.items() if item not in matched}
    withdrawn = frozenset(x for x, id in listed.items() if id in listing.withdrawn)
    return listing._replace(fields=own | others, withdrawn=withdrawn)
