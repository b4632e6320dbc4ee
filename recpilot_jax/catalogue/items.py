"""The catalogue, which is the only source of what a report says about an item."""

import collections
import dataclasses
import functools
import html
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from recpilot_jax.catalogue.attributes import KIND_COLUMNS, WAYS, Attribute, Value, infer_attribute
from recpilot_jax.data.reading.catalogue import Fields, read_fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import require

LONGEST_TITLE = 120
SAMPLE = 5000
"""A column's scale is inferred from at most this many of its values."""
_UNPRINTED = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns text as one line, without control characters or bidirectional overrides."""
    return " ".join(_UNPRINTED.sub(" ", text).split())


@dataclasses.dataclass(frozen=True)
class Item:
    id: str
    title: str
    kind: str | None
    values: Mapping[str, Value]


class Catalogue:
    """The items, with their titles and typed attributes."""

    def __init__(self, fields: Fields, ways: Mapping[str, str] | None = None) -> None:
        """Infers each column's scale, unless `ways` overrides it with one of `attributes.WAYS`."""
        self.fields = fields
        ways = {name.lower(): way for name, way in (ways or {}).items()}
        columns = [name for name in next(iter(fields.values())) if name != "title"]
        self.attributes: dict[str, Attribute] = {}
        for name, way in ways.items():
            require(name in columns, f"--attributes: {name!r} is none of: {', '.join(columns)}.")
            require(way in WAYS, f"--attributes: {name} must be one of {', '.join(WAYS)}.")
        self._spellings: dict[str, dict[str, str]] = {}
        self.unread: dict[str, list[str]] = {}
        """Each column's values that do not fit its scale."""
        for name in columns:
            values = [text for row in fields.values() if (text := row[name])]
            sample = list(map(printable, values[:: len(values) // SAMPLE + 1]))
            if attribute := infer_attribute(name, sample, ways.get(name)):
                self.attributes[name] = attribute
                self._spellings[name] = _commonest_spellings(values, attribute)
                self.unread[name] = _without_numbers(values, attribute)
            elif ways.get(name) in ("low", "high"):
                require(False, f"--attributes: {name} holds no numbers, grades, or yes and no.")
        kinds = [name for name in ways if ways[name] == "kind"]
        kinds += [name for name in KIND_COLUMNS if name not in ways]
        self.kind_column = next((name for name in kinds if name in self.attributes), None)
        self.shelf = functools.lru_cache(64)(self._shelf)
        self._item = functools.lru_cache(2**16)(self._read)

    @property
    def ids(self) -> list[str]:
        return list(self.fields)

    def items(self, ids: Iterable[str]) -> list[Item]:
        """Returns the items for the ids that the catalogue has, each once."""
        return [self._item(id) for id in dict.fromkeys(ids) if id in self.fields]

    def lacks(self, ids: Iterable[str]) -> list[str]:
        return [id for id in dict.fromkeys(ids) if id not in self.fields]

    def _shelf(self, kind: str | None) -> list[Item]:
        """Returns a sample of the items of one kind, or of all items if `kind` is None."""
        column = self.kind_column or ""
        ids = [id for id in self.fields if kind is None or self._text(id, column) == kind]
        return self.items(ids[:: len(ids) // 500 + 1])

    def _read(self, id: str) -> Item:
        read = {name: own.read(self._text(id, name)) for name, own in self.attributes.items()}
        values = {name: value for name, value in read.items() if value}
        title = printable(self.fields[id]["title"] or "") or printable(id)
        title = title if len(title) <= LONGEST_TITLE else title[: LONGEST_TITLE - 1] + "…"
        kind = values.get(self.kind_column or "")
        return Item(id, title, kind and kind.text, values)

    def _text(self, id: str, column: str) -> str:
        text = self.fields[id][column] or ""
        return self._spellings[column].get(text) or printable(text)


def read_attributes(
    items: Any, layout: LogFormat, skip_bad_rows: bool = False, ways: dict[str, str] | None = None
) -> Catalogue:
    fields = read_fields(items, layout, skip_bad_rows)
    if layout.name == "amazon":  # Amazon's texts were scraped with their HTML entities.
        for row in fields.values():
            row.update({name: html.unescape(text) for name, text in row.items() if text})
    return Catalogue(fields, ways)


def _without_numbers(values: list[str], attribute: Attribute) -> list[str]:
    distinct = [] if attribute.scale == "choice" else dict.fromkeys(values)
    read = (attribute.read(printable(text)) for text in distinct)
    return [value.text for value in read if value and value.number is None]


def _commonest_spellings(values: list[str], attribute: Attribute) -> dict[str, str]:
    """Maps each value to its commonest spelling, so that "Fridge" and "fridge" are one kind."""
    spellings, commonest = {}, dict[str, str]()
    for text, _ in collections.Counter(values if attribute.scale == "choice" else []).most_common():
        key = unicodedata.normalize("NFKC", printable(text)).casefold().rstrip(".")
        spellings[text] = commonest.setdefault(key, printable(text))
    return spellings
