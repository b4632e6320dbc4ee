"""What items' titles say: which items are one sort of product, and how to tell namesakes apart."""

import dataclasses
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports.language import Language

LEAST_LIFT = 3
"""A word names a sort of product if it is this many times commoner in its category than outside."""


def has_only_a_price(item: Item, catalogue: Catalogue) -> bool:
    """Says whether nothing but its price would rank an item among others."""
    attributes = (catalogue.attributes[name] for name in item.values)
    return all(x.is_price or x.scale == "choice" for x in attributes)


def sort_of(item: Item, catalogue: Catalogue) -> tuple[str | None, str]:
    """Returns what an item's substitutes share: its category and, if needed, a word of its title.

    Apparel with only prices holds both tees and socks, and a cheaper sock replaces no tee.
    """
    if not has_only_a_price(item, catalogue) or not (item.kind or catalogue.price):
        return item.kind, ""
    if not item.kind:
        return None, "".join(item.title.casefold().split()[-1:])
    counts = _product_words(catalogue, item.kind)
    return item.kind, max(_words(item) & counts.keys(), key=lambda x: (counts[x], x), default="")


@functools.lru_cache(256)
def _product_words(catalogue: Catalogue, kind: str) -> dict[str, float]:
    """Returns the share of a category's titles with each word that is particular to it."""
    others = [item for item in catalogue.shelf(None) if item.kind != kind]
    inside, outside = _shares(catalogue.shelf(kind)), _shares(others)
    return {word: x for word, x in inside.items() if x >= LEAST_LIFT * outside.get(word, 0)}


def _shares(items: Sequence[Item]) -> dict[str, float]:
    counts = Counter(word for item in items for word in _words(item))
    return {word: count / len(items) for word, count in counts.items()}


def _words(item: Item) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", item.title.casefold()))


def with_unique_titles(
    items: list[Item], attributes: Collection[Attribute], language: Language
) -> list[Item]:
    """Makes duplicate titles unique by appending a value in which the items differ, or the id."""
    sharing = defaultdict(list)
    for item in items:
        sharing[item.title.casefold()].append(item)

    def with_mark(item: Item) -> Item:
        if len(alike := sharing[item.title.casefold()]) == 1:
            return item
        marks = {other.id: _differences(other, alike, attributes, language) for other in alike}
        is_enough = len({mark.casefold() for mark in marks.values()}) == len(alike)
        mark = marks[item.id] if is_enough else printable(item.id)[:40]
        for attribute in attributes:
            name = attribute.name
            values = [other.values[name] for other in alike if name in other.values]
            shown = {language.value(attribute, value).casefold() for value in values}
            speaks = attribute.scale == "choice" or all(value.unit for value in values)
            if speaks and not attribute.is_price and len(shown) == len(alike):
                mark = language.value(attribute, item.values[name])
        return dataclasses.replace(item, title=f"{item.title} ({mark})" if mark else item.title)

    return list(map(with_mark, items))


def _differences(
    item: Item, alike: Sequence[Item], attributes: Collection[Attribute], language: Language
) -> str:
    """Lists an item's categorical values, such as its brand, that some of `alike` do not share."""
    own = (
        (a, item.values[a.name])
        for a in attributes
        if a.scale == "choice" and a.name in item.values
    )
    unshared = (pair for pair in own if any(x.values.get(pair[0].name) != pair[1] for x in alike))
    return ", ".join(language.value(*pair) for pair in unshared)
