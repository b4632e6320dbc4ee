"""The catalogue as typed attributes: the only source of item facts for shoppers' reports."""

import collections
import dataclasses
import functools
import re
import unicodedata
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from recpilot_jax.catalogue import roles
from recpilot_jax.catalogue.attributes import (
    Attribute,
    Value,
    category_rank,
    has_decimal_commas,
    infer_attribute,
)
from recpilot_jax.catalogue.plain_text import excerpts, printable, readable
from recpilot_jax.catalogue.prices import PriceColumns, filled_columns
from recpilot_jax.data.id_match import MERGE_THEM, KnownIds
from recpilot_jax.data.reading.aliases import Aliases, join_items
from recpilot_jax.data.reading.catalogue import Fields, read_listing
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.tidying import respell_items, rows_by_id
from recpilot_jax.errors import RecPilotError, require

LONGEST_TITLE = 120
SAMPLE = 5000
"""A catalogue column's type is inferred from at most this many of its values."""
_CUT_OFF_TAG = re.compile(r"<[A-Za-z][^>]*")


@dataclasses.dataclass(frozen=True)
class Item:
    """One catalogue item. `kind` is its category, and `values` are its parsed attributes."""

    id: str
    title: str
    kind: str | None
    values: Mapping[str, Value]
    link: str | None = None
    picture: str | None = None


class Catalogue:
    """Items with their titles and typed attributes, limited to columns that shoppers may see."""

    def __init__(
        self,
        fields: Fields,
        ways: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        aliases: Aliases | None = None,
        ranks_items: bool = True,
    ) -> None:
        """Infers each column's use, unless `ways` maps it to one, such as `low`, `link` or `skip`.

        `only` restricts the columns. If `ranks_items` is true, a numeric column with no known
        better direction is displayed but not used for ranking.
        """
        self.aliases, self._ranks_items = aliases or Aliases(), ranks_items
        ways = {name.lower(): way for name, way in (ways or {}).items()}
        only = None if only is None else {name.lower() for name in only} - {"item", "title"}
        fields, price = _with_one_price(fields, {*ways, *(only or ())})
        given = [name for name in next(iter(fields.values())) if name != "title"]
        columns, self.unknown_columns = roles.usable(given, ways, only, price)
        if columns != given:
            fields = {id: {n: row[n] for n in ("title", *columns)} for id, row in fields.items()}
        self.fields, self.known = fields, KnownIds(fields, "the catalogue")
        self.attributes: dict[str, Attribute] = {}
        self.only_shown: set[str] = set()
        """The numeric or graded columns not used to rank, as neither high nor low is better."""
        self.uncompared: dict[str, str] = {}
        """Maps each column that is not an attribute to what it holds: link, picture or text."""
        self.unread: dict[str, list[str]] = {}
        """Each column's values that could not be parsed as its type, such as text among numbers."""
        self._spellings: dict[str, dict[str, str]] = {}
        self._infer(columns, ways)
        kinds = [name for name in ways if ways[name] == "kind"]
        ranks = {name: rank for name in columns if (rank := category_rank(name)) is not None}
        kinds += sorted(ranks.keys() - ways.keys(), key=ranks.__getitem__)
        self.kind_column = next((name for name in kinds if name in self.attributes), None)
        prices = (attribute for attribute in self.attributes.values() if attribute.is_item_price)
        self.price = min(prices, key=lambda attribute: attribute.name != price, default=None)
        self._link = ""
        self.shelf = functools.lru_cache(64)(self._shelf)
        self.shares = functools.lru_cache(64)(self._shares)
        self._item = functools.lru_cache(2**16)(self._read)

    def _infer(self, columns: list[str], ways: Mapping[str, str]) -> None:
        cells = {n: [text for row in self.fields.values() if (text := row[n])] for n in columns}
        samples = {
            n: list(map(readable, own[:: len(own) // SAMPLE + 1])) for n, own in cells.items()
        }
        prices = (own for name, own in samples.items() if Attribute(name, "number").is_price)
        has_commas = any(map(has_decimal_commas, prices))
        for name, sample in samples.items():
            way = ways.get(name) or roles.likely_role(name, sample)
            if way in ("link", "picture", "text"):
                self.uncompared[name] = way
            elif way != "code" and (attribute := infer_attribute(name, sample, way, has_commas)):
                is_ordered = attribute.scale != "choice" and self._ranks_items
                if is_ordered and not way and not roles.has_better_direction(attribute):
                    attribute = Attribute(name, "choice")
                    self.only_shown.add(name)
                self.attributes[name] = attribute
                self._spellings[name] = _commonest_spellings(cells[name], attribute)
                self.unread[name] = _without_numbers(cells[name], attribute)
            elif way in ("low", "high"):
                raise RecPilotError(
                    f"--attributes: {name} holds no numbers, grades, or yes and no."
                )

    @property
    def ids(self) -> list[str]:
        return list(self.fields)

    def items(self, ids: Iterable[str]) -> list[Item]:
        """Returns the items for the ids that the catalogue has, each once."""
        own = dict.fromkeys(map(self.own_id, ids))
        return [self._item(id) for id in own if id in self.fields]

    def own_id(self, id: str) -> str:
        """Returns the id of the product that a SKU or a name stands for, or else the id itself."""
        return id if id in self.fields else self.aliases.item_of(id)

    def check(self, ids: Iterable[str], source: str) -> None:
        """Raises if `ids` misspell the catalogue's item ids. `source` names them in the error."""
        self.known.check(collections.Counter(map(self.own_id, ids)), source, least_known=None)

    def match_events(self, database: Database, layout: LogFormat) -> None:
        """Rewrites a loaded log's item ids as the catalogue's, and raises if they do not match."""
        join_items(database, layout, self.aliases)
        if layout.merge_ids:
            unknown = self.known.unknown(rows_by_id(database, "events"))
            respell_items(database, "read", unknown.respelt)
        logged = rows_by_id(database, "events")
        self.known.check(logged, "the log", least_known=0, remedy=MERGE_THEM)

    def lacks(self, ids: Iterable[str]) -> list[str]:
        return [id for id in dict.fromkeys(ids) if self.own_id(id) not in self.fields]

    def link_by(self, template: str) -> None:
        """Gives each item with no link of its own the address `template`, with its id in it."""
        is_address = "{item}" in template and roles.web_address(template) == template
        usage = "--link must be an http address with {item}, as in https://shop.example/p/{item}."
        require(is_address or not template, usage)
        self._link = template
        self._item.cache_clear()

    def without_addresses(self) -> dict[str, list[str]]:
        """Returns the cells of each column of links or pictures that hold no web address."""
        names = (name for name, role in self.uncompared.items() if role != "text")
        cells = {name: [x for row in self.fields.values() if (x := row[name])] for name in names}
        found = {n: [x for x in own if not roles.web_address(x)] for n, own in cells.items()}
        return {name: own for name, own in found.items() if own}

    def description(self, id: str) -> list[str]:
        """Returns the sentences of an item's descriptions and lists of features."""
        return list(
            dict.fromkeys(own for text in self._cells(id, "text") for own in excerpts(text))
        )

    def _shelf(self, kind: str | None) -> list[Item]:
        """Returns a sample of the items in one category, or of all items if `kind` is None."""
        column = self.kind_column or ""
        read = functools.cache(
            lambda text: getattr(self.attributes[column].read(text), "text", None)
        )
        ids = [id for id in self.fields if kind is None or read(self._text(id, column)) == kind]
        return self.items(ids[:: len(ids) // 500 + 1])

    def _shares(self, kind: str | None, name: str) -> dict[str, float]:
        """Returns the share of items in category `kind` with each value of the attribute `name`."""
        shelf = self.shelf(kind)
        counts = collections.Counter(c for item in shelf for c in choices_of(item, name))
        return {choice: count / len(shelf) for choice, count in counts.items()}

    def _read(self, id: str) -> Item:
        read = {name: own.read(self._text(id, name)) for name, own in self.attributes.items()}
        values = {name: value for name, value in read.items() if value}
        title = readable(self.fields[id]["title"] or "")
        title = title if title and not _CUT_OFF_TAG.fullmatch(title) else printable(id)
        title = title if len(title) <= LONGEST_TITLE else title[: LONGEST_TITLE - 1] + "…"
        kind = values.get(self.kind_column or "")
        link, picture = (
            next(filter(None, map(roles.web_address, self._cells(id, role))), None)
            for role in ("link", "picture")
        )
        link = link or self._link.replace("{item}", urllib.parse.quote(id, safe="")) or None
        return Item(id, title, kind and kind.text, values, link, picture)

    def _cells(self, id: str, role: str) -> list[str]:
        """Returns an item's links, pictures or descriptions, high-resolution pictures first."""
        names = [name for name, own in self.uncompared.items() if own == role]
        names.sort(key=lambda name: not re.search("hi(gh)?_?res|large", name))
        return [text for name in names if (text := self.fields[id][name])]

    def _text(self, id: str, column: str) -> str:
        text = self.fields[id][column] or ""
        text = self._spellings[column].get(text) or readable(text)
        return "" if _CUT_OFF_TAG.fullmatch(text) else text


def _with_one_price(fields: Fields, named: Collection[str]) -> tuple[Fields, str | None]:
    """Merges the sale and regular price columns, unless the user listed either in `named`.

    Returns the catalogue's fields, and the name of the price column.
    """
    columns = PriceColumns.among(filled_columns(fields))
    if not columns or not columns.sale or {*columns} & {*named}:
        return fields, columns and next((x for x in columns[::-1] if x in named), columns.regular)

    def joined(row: dict[str, str | None]) -> dict[str, str | None]:
        kept = {("price" if x == columns.regular else x): row[x] for x in row if x != columns.sale}
        return kept | {"price": columns.paid(row)}

    return {item: joined(row) for item, row in fields.items()}, "price"


def choices_of(item: Item, name: str) -> list[str]:
    """Returns an item's values of a categorical attribute, such as a film's genres."""
    return list(dict.fromkeys(item.values[name].choices)) if name in item.values else []


def read_attributes(
    items: Any,
    layout: LogFormat,
    options: ReadOptions = DEFAULT_OPTIONS,
    ways: Mapping[str, str] | None = None,
    only: Collection[str] | None = None,
    ranks_items: bool = True,
) -> Catalogue:
    listing = read_listing(items, layout, options)
    return Catalogue(listing.fields, ways, only, listing.aliases, ranks_items)


def _without_numbers(values: list[str], attribute: Attribute) -> list[str]:
    distinct = [] if attribute.scale == "choice" else dict.fromkeys(values)
    read = (attribute.read(readable(text)) for text in distinct)
    return [value.text for value in read if value and value.number is None and value.text[0] != "<"]


def _commonest_spellings(values: list[str], attribute: Attribute) -> dict[str, str]:
    """Maps each value to its commonest spelling, so that Fridge and fridge are one category."""
    spellings, commonest = {}, dict[str, str]()
    for text, _ in collections.Counter(values if attribute.scale == "choice" else []).most_common():
        key = unicodedata.normalize("NFKC", readable(text)).casefold().rstrip(".")
        spellings[text] = commonest.setdefault(key, readable(text))
    return spellings
