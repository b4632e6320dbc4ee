"""Finds and parses the price that a shopper pays for each item of a catalogue."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from babel.numbers import list_currencies
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import infer_attribute, name_words
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require

_OF_AN_ITEM = "(variant|unit|item|product)?"
_IN_MONEY = f"((incl?|with)(vat|tax)|gross|float|(in)?({'|'.join(list_currencies()).lower()}))*"
_SALE, _REGULAR, _LIST, _NET = (
    re.compile(f"{_OF_AN_ITEM}({names}){_IN_MONEY}")
    for names in (
        "(sale|special|discount|discounted|offer|promo|reduced)price|preciodeoferta|preciorebajado",
        "(final|current|actual|sales|selling|shelf|store|regular|normal|standard|retail|base|gross)?"
        "price|precio(normal)?",
        "(list|original)price|msrp|rrp",
        "netprice|price(net|(excl?|ex|without)(vat|tax))",
    )
)
_PAID_FIRST = re.compile("final|current|actual|selling")


class PriceColumns(NamedTuple):
    """The regular price column, and an optional sale price column that overrides it where set."""

    regular: str
    sale: str | None = None

    @staticmethod
    def among(names: Collection[str]) -> "PriceColumns | None":
        """Finds the price columns by name. List and net prices are used only as a last resort."""
        keys = {name: "".join(name_words(name)) for name in names}
        in_order = sorted(names, key=lambda x: (not _PAID_FIRST.search(keys[x]), len(keys[x])))
        sale, *others = (
            next((name for name in in_order if named.fullmatch(keys[name])), None)
            for named in (_SALE, _REGULAR, _LIST, _NET)
        )
        regular = next(filter(None, others), None)
        return PriceColumns(regular, sale) if regular else PriceColumns(sale) if sale else None

    def paid(self, fields: dict[str, str | None]) -> str | None:
        """Returns an item's sale price, or its regular price if the sale price is empty or 0."""
        sale = fields[self.sale] if self.sale else None
        return sale if sale and re.search("[1-9]", sale) else fields[self.regular]


class Prices(NamedTuple):
    """The price of each item that has one, as a number."""

    column: str
    of_item: dict[str, float]

    def of(self, items: Iterable[str]) -> Float[np.ndarray, "items"]:
        """Returns the items' prices, with NaN for an item that has none."""
        return np.array([self.of_item.get(item, np.nan) for item in items])


def find_prices(catalogue: Fields, column: str = "") -> Prices | None:
    """Reads prices from `column`, or else from the columns named like prices, if there are any."""
    names = list(next(iter(catalogue.values()), ()))
    if not column:
        columns = PriceColumns.among(filled_columns(catalogue))
        return columns and _read(catalogue, columns)
    require(bool(catalogue), f"The price column {column!r} needs a catalogue, so give --items.")
    named = [name for name in names if name_key(name) == name_key(column)]
    require(bool(named), f"The catalogue has no column {column!r}. It has {', '.join(names)}.")
    if prices := _read(catalogue, PriceColumns(named[0])):
        return prices
    raise RecPilotError(f"The catalogue's column {column!r} is not numbers in one currency.")


def filled_columns(catalogue: Fields) -> list[str]:
    names = next(iter(catalogue.values()), ())
    return [name for name in names if any(fields[name] for fields in catalogue.values())]


def _read(catalogue: Fields, columns: PriceColumns) -> Prices | None:
    """Parses the prices, or returns None unless they are numbers in a single currency."""
    texts = {item: text for item, fields in catalogue.items() if (text := columns.paid(fields))}
    attribute = infer_attribute("price", list(texts.values()))
    if attribute is None or not attribute.is_price:
        return None
    read = functools.cache(attribute.read)
    values = {item: value for item, text in texts.items() if (value := read(text))}
    if len({value.unit for value in values.values()} - {""}) > 1:
        return None
    numbers = {item: value.number for item, value in values.items() if value.number is not None}
    return Prices(" or else ".join(filter(None, columns[::-1])), numbers)
