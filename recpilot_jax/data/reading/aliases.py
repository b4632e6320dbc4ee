"""Merges a product's several ids and names, such as its variants' SKUs, into one item."""

import collections
import dataclasses
import html
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat

Pairs = Iterable[tuple[str | None, str]]


@dataclasses.dataclass(frozen=True)
class Aliases:
    """Maps alternative ids and product names to the items they may mean, likeliest first."""

    by_id: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    by_name: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(ids: Pairs, names: Pairs) -> "Aliases":
        """Builds aliases from (alternative id, item) pairs and (name, item) pairs."""
        return Aliases(_grouped(ids), _grouped((name and _key(name), x) for name, x in names))

    def __bool__(self) -> bool:
        return bool(self.by_id or self.by_name)

    def __or__(self, newer: "Aliases") -> "Aliases":
        return Aliases({**self.by_id, **newer.by_id}, {**self.by_name, **newer.by_name})

    def item_of(self, id: str, name: str | None = None) -> str:
        """Returns the item that an alias means, or `id` itself. `name` settles a shared SKU."""
        if not self:
            return id
        with_id, named = self.by_id.get(id, ()), self._named(_key(name or id))
        return next(itertools.chain((x for x in with_id if x in named), with_id, named), id)

    def _named(self, name: str) -> Sequence[str]:
        """Looks up a product name, and then retries without its variant, as in `Hoodie - S`."""
        while name and name not in self.by_name:
            name = name.rpartition(" - ")[0]
        return self.by_name.get(name, ())


def _key(name: str) -> str:
    return " ".join(html.unescape(name).casefold().split())


def _grouped(pairs: Pairs) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for alias, item in dict.fromkeys(pairs):
        if alias:
            found[alias].append(item)
    return dict(found)


def join_items(database: Database, layout: LogFormat, listed: Aliases) -> Aliases:
    """Gives each product in the loaded log one id, and returns the aliases to use on later logs.

    A checkout often reports other ids than the product page does. So a bare name, or an id that is
    never viewed and not in the catalogue, maps to the most viewed id with the same name. The
    catalogue's aliases, `listed`, apply next. A name that only one user has is not stored, since it
    may be personal, like an engraving.
    """
    if not layout.item_name:
        return listed
    is_view = "action = (SELECT min(action) FROM events)"
    rows = database.rows(f"""SELECT item, item_name, item IS DISTINCT FROM item_name
            AND bool_or(bool_or({is_view})) OVER (PARTITION BY item),
            min("user") != max("user")
        FROM events GROUP BY 1, 2 ORDER BY count(*) FILTER ({is_view}) DESC, 1, 2""")
    viewed = {_key(name): id for id, name, is_viewed, _ in reversed(rows) if is_viewed and name}
    items = {
        (id, name): listed.item_of(
            id if is_viewed or id in listed.by_id else viewed.get(_key(name or id), id), name
        )
        for id, name, is_viewed, _ in rows
    }
    _rename(database, items)
    logged = Aliases.of(
        ((id, items[id, name]) for id, name, _, is_shared in rows if is_shared or id != name),
        ((name, items[id, name]) for id, name, _, is_shared in rows if is_shared),
    )
    return Aliases({**listed.by_id, **logged.by_id}, {**logged.by_name, **listed.by_name})


def rename_items(database: Database, layout: LogFormat, aliases: Aliases) -> None:
    """Replaces the loaded log's item ids with a model's ids, by the model's stored aliases."""
    if aliases:
        name = "item_name" if layout.item_name else "NULL"
        pairs = database.rows(f"SELECT DISTINCT item, {name} FROM events")
        _rename(database, {(id, name): aliases.item_of(id, name) for id, name in pairs})


def _rename(database: Database, items: Mapping[tuple[str, str | None], str]) -> None:
    """Updates the loaded log's item ids by a map from (id, product name) to the new id."""
    has_names = any(name for _, name in items)
    database.execute(
        f"""UPDATE read SET item = own[3] FROM (SELECT unnest($1::JSON::VARCHAR[][]) AS own)
        WHERE item = own[1] {"AND item_name IS NOT DISTINCT FROM own[2]" * has_names}""",
        [json.dumps([[*pair, item] for pair, item in items.items() if item != pair[0]])],
    )
