"""Which of a model's items are on sale, by its training catalogue or by a later one."""

import dataclasses
from collections.abc import Mapping, Sequence

from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.reading.aliases import Aliases
from recpilot_jax.data.reading.catalogue import Fields, Listing
from recpilot_jax.data.unlisted import require_whole_catalogue


@dataclasses.dataclass(frozen=True)
class Stock:
    """What an export knows of its items besides their rows."""

    barred: Sequence[str] = ()
    """The items that no list may name, since the catalogue no longer lists them."""
    recent_sales: Mapping[str, int] = dataclasses.field(default_factory=dict)
    aliases: Aliases = dataclasses.field(default_factory=Aliases)

    def barred_by(self, listing: Listing, item_ids: Sequence[str], choice: str) -> list[str]:
        """Returns the items to bar under a later catalogue, which has the model's own ids.

        `choice` is that of `--unlisted_items`. An export that stored no sales counts items alike.
        """
        unlisted, gone = [x for x in item_ids if x not in listing.fields], {*self.barred}
        in_doubt = dict.fromkeys(
            x for x in unlisted if x not in gone and x not in listing.withdrawn
        )
        if not choice:
            require_whole_catalogue(in_doubt, self.recent_sales or dict.fromkeys(item_ids, 1))
        return [x for x in unlisted if choice != "keep" or x not in in_doubt]


def under_own_ids(listing: Listing, item_ids: Sequence[str], merges_ids: bool) -> Listing:
    """Returns a catalogue in which each product that a model knows has the model's ids for it."""
    listed = {item: listing.aliases.item_of(item) for item in item_ids}
    if merges_ids:
        listed |= KnownIds(listing.fields, "").unknown(dict.fromkeys(item_ids, 1)).respelt
    own: Fields = {x: listing.fields[id] for x, id in listed.items() if id in listing.fields}
    matched = {*listed.values()}
    others = {item: row for item, row in listing.fields.items() if item not in matched}
    withdrawn = frozenset(x for x, id in listed.items() if id in listing.withdrawn)
    return listing._replace(fields=own | others, withdrawn=withdrawn)
