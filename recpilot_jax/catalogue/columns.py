"""Stores a catalogue by column, in a model's item order, so that `where` filters are fast."""

import collections
import functools
import math
import operator
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.catalogue.attributes import YES_NO, Attribute, Value, infer_attribute
from recpilot_jax.catalogue.items import SAMPLE
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.reading.conditions import Comparison
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require

Mask = Bool[np.ndarray, "items"]
_SEVERAL = re.compile(r" (?:and|or) |[,|'\"]", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
"""Matches values to compare as numbers. Zero-padded or very long codes are compared as text."""
_CODE = re.compile(r"0\d")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class CatalogueColumn:
    """A catalogue column, dictionary-encoded as distinct case-folded values and item indices."""

    def __init__(self, name: str, cells: Sequence[str | None]) -> None:
        places: dict[str, int] = {}
        codes = [places.setdefault(x.casefold(), len(places)) if x else -1 for x in cells]
        self.name, self.values = name, list(places)
        self.codes: Int[np.ndarray, "items"] = np.array(codes, np.int32)
        """Each item's index into `values`, or -1 if the item has no value."""

    def passing(self, comparison: Comparison) -> Mask:
        """Returns a mask of the items that meet a comparison. An item with no value never does."""
        if comparison.operator in _ORDERS:
            (text,) = comparison.values
            numbers, bound = self._required_numbers(comparison.operator), self._number(text)
            require(not math.isnan(bound), f"{self.name!r} needs a number, not {text!r:.80}.")
            holds = _ORDERS[comparison.operator](numbers, bound)
        else:
            holds = np.zeros(len(self.values), bool)
            for text in comparison.values:
                holds[places := self._equal(text)] = True
                if not places:
                    self._require_one_value(comparison.operator, text)
            holds = holds == (comparison.operator == "=")
        return np.append(holds, False)[self.codes]

    def by_item(self, user: str) -> Float[np.ndarray, "items"]:
        """Returns each item's value as a number, or 0. `user` is the option named in errors."""
        return np.nan_to_num(np.append(self._required_numbers(user), 0))[self.codes]

    @functools.cached_property
    def boost(self) -> Float[np.ndarray, "items"]:
        """Each item's log value in this column, which a ranking boost scales and adds to scores."""
        return boost_of(self.by_item("boost")).astype(np.float32)

    def _required_numbers(self, user: str) -> Float[np.ndarray, "values"]:
        if self._numbers is None:
            raise RecPilotError(
                f"{user} needs numbers in one unit, and the catalogue's column "
                f"{self.name!r} holds values such as {', '.join(self.values[:3]):.100}."
            )
        return self._numbers

    def _require_one_value(self, operator: str, text: str) -> None:
        """Raises if a filter's unmatched value looks like several values, such as `red or blue`."""
        parts = [part for part in map(str.strip, _SEVERAL.split(text)) if part]
        require(
            not _SEVERAL.search(text) or (operator == "=" and not any(map(self._equal, parts))),
            f"No item has the {self.name} {text!r:.80}. Give several values as a list, or in a "
            f"text as {self.name}{operator}{'|'.join(parts):.80}.",
        )

    def _equal(self, text: str) -> list[int]:
        """Returns the indices of column values that equal `text`, or list it as in `red|blue`."""
        places = self._places.get(_label(text), [])
        number = _label(text) if text.lower() in YES_NO else text
        if not _PLAIN_NUMBER.fullmatch(number) or self._numbers is None:
            return places
        equal = np.flatnonzero(self._numbers == float(number)).tolist()
        return places + [x for x in equal if not (places and _CODE.match(self.values[x]))]

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places = collections.defaultdict(list)
        for place, text in enumerate(self.values):
            for label in set(map(_label, [text, *Value(text).choices])):
                places[label].append(place)
        return dict(places)

    @functools.cached_property
    def _attribute(self) -> Attribute | None:
        some = self.values[:: len(self.values) // SAMPLE + 1]
        return infer_attribute(self.name, list(map(str.upper, some)), "high")

    @functools.cached_property
    def _numbers(self) -> Float[np.ndarray, "values"] | None:
        """The column's distinct values as numbers or NaN. None unless it is numeric in one unit."""
        if self._attribute is None:
            return None
        read = [self._attribute.read(text.upper()) or Value("") for text in self.values]
        units = collections.Counter(value.unit for value in read if value.number is not None)
        is_exception = {x: x.isalpha() and len(x) == 1 and n < units[""] for x, n in units.items()}
        if len(units.keys() - {""}) > 1 or any(is_exception.values()):  # As in 1.2k among numbers.
            return None
        return np.array([value.number for value in read], float)

    def _number(self, text: str) -> float:
        """Parses the bound of `<` or `>`: a number, or a grade such as A+ in a column of grades."""
        if self._attribute and self._attribute.scale == "grade":
            value = self._attribute.read(text)
            return math.nan if value is None or value.number is None else value.number
        return _plain_number(text)


def boost_of(values: Float[np.ndarray, "items"]) -> Float[np.ndarray, "items"]:
    """Returns log(values), to add to item scores. Values <= 0 count as half the least positive."""
    return np.log(np.maximum(values, values[values > 0].min(initial=values.max(initial=1)) / 2))


def _label(text: str) -> str:
    """Normalises a value's case and spaces for comparison. Yes, true and 1 become equal."""
    text = " ".join(text.casefold().split())
    return str(YES_NO.get(text, text))


def _plain_number(text: str) -> float:
    try:
        return float(YES_NO.get(text.lower(), text))
    except ValueError:
        return math.nan


class Columns:
    """The catalogue's columns, in the order of a model's items."""

    def __init__(self, listed: Fields, item_ids: Sequence[str]) -> None:
        rows = [listed.get(item) or {} for item in item_ids]
        self.unlisted = rows.count({})
        """The number of the model's items that the catalogue lacks."""
        self.titles = [row.get("title") for row in rows]
        self._columns = {
            name_key(name): CatalogueColumn(name, [row.get(name) for row in rows])
            for name in next(filter(None, rows))
        }
        self.passing = functools.lru_cache(256)(self._passing)

    def __getitem__(self, name: str) -> CatalogueColumn:
        if (column := self._columns.get(name_key(name))) is None:
            names = ", ".join(own.name for own in self._columns.values())
            raise RecPilotError(f"The catalogue has no column {name!r:.80}. It has {names:.300}.")
        return column

    def _passing(self, comparison: Comparison) -> Mask:
        return self[comparison.column].passing(comparison)
