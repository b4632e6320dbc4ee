"""Encodes catalogue attributes as weighted embedding bags, which add to item embeddings."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.attributes import Attribute, infer_attribute
from recpilot_jax.catalogue.items import SAMPLE
from recpilot_jax.data.reading.table import is_vector

Described = Mapping[str, str | None]
"""An item's catalogue fields, by column."""

KNOTS = 8
"""A numeric attribute interpolates between embeddings at this many quantiles of its column."""
MOST_VALUES = 20_000
MOST_FOR_AN_ITEM = 24


@dataclasses.dataclass(frozen=True)
class AttributeColumn:
    """A catalogue column with an embedding per category (`choices`) or per quantile (`knots`)."""

    attribute: Attribute
    choices: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.choices) + len(self.knots)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {choice: place for place, choice in enumerate(self.choices)}

    @functools.cached_property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots), np.arange(float(len(self.knots)))

    def weights(self, text: str | None) -> Iterator[tuple[int, float]]:
        """Yields (embedding index, weight) pairs for an attribute value, or none if unseen."""
        if self.choices:
            places = (self._places.get(choice) for choice in _choices(self.attribute, text))
            yield from ((place, 1.0) for place in places if place is not None)
        elif (number := _number(self.attribute, text)) is not None:
            below, beyond = divmod(float(np.interp(number, *self._scale)), 1)
            yield int(below), 1 - beyond
            if beyond:
                yield int(below) + 1, beyond

    def matrix(self, texts: Sequence[str | None]) -> sparse.csr_array:
        """Returns the `weights` of each text as a sparse row. Equal texts are read once."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        bags = [list(self.weights(text)) for text in rows]
        places, values = np.reshape([pair for bag in bags for pair in bag], (-1, 2)).T
        edges = np.cumsum([0, *map(len, bags)])
        found = sparse.csr_array((values, places.astype(int), edges), (len(rows), len(self)))
        return found[np.fromiter(map(rows.get, texts), int, len(texts))]


@dataclasses.dataclass(frozen=True)
class AttributeCodes:
    """The catalogue columns that get attribute embeddings, which share one embedding table."""

    columns: tuple[AttributeColumn, ...]

    @staticmethod
    def learn(items: Sequence[Described]) -> "AttributeCodes":
        """Chooses the catalogue columns to embed. Values of only one item are not embedded."""
        names = sorted({name for fields in items for name in fields} - {"title"})
        cells = {name: [text for own in items if (text := own.get(name))] for name in names}
        names = [name for name in names if not any(map(is_vector, cells[name][:SAMPLE]))]
        found = (_column(name, cells[name], MOST_VALUES // len(names)) for name in names)
        return AttributeCodes(tuple(filter(None, found)))

    @property
    def size(self) -> int:
        return sum(map(len, self.columns))

    def only_numbers(self) -> "AttributeCodes":
        return AttributeCodes(tuple(column for column in self.columns if column.knots))

    def matrix(self, items: Sequence[Described]) -> sparse.csr_array:
        """Returns sparse [items, attribute embeddings] weights, each row over sqrt(its sum)."""
        columns = (
            own.matrix([fields.get(own.attribute.name) for fields in items]) for own in self.columns
        )
        found = sparse.hstack([sparse.csr_array((len(items), 0)), *columns], "csr")
        place = np.arange(found.nnz) - found.indptr[:-1].repeat(np.diff(found.indptr))
        found.data[place >= MOST_FOR_AN_ITEM] = 0
        found.eliminate_zeros()
        return sparse.diags_array(1 / np.sqrt(np.maximum(found.sum(1), 1))) @ found

    def bags(self, items: Sequence[Described]) -> Float[np.ndarray, "items 2K"]:
        """Returns each item's K attribute embedding indices and then their K weights, padded."""
        matrix = self.matrix(items)
        sizes = np.diff(matrix.indptr)
        is_used = np.arange(sizes.max(initial=1)) < sizes[:, None]
        numbers, weights = np.zeros((2, *is_used.shape), np.float32)
        numbers[is_used], weights[is_used] = matrix.indices, matrix.data
        return np.hstack([numbers, weights])


def _column(name: str, cells: list[str], most: int) -> AttributeColumn | None:
    """Encodes a catalogue column as numbers or up to `most` categories. None: uninformative."""
    attribute = infer_attribute(name, cells[:: len(cells) // SAMPLE + 1]) if cells else None
    is_label = attribute is None or attribute.scale == "choice" or _lists_labels(cells)
    if attribute and not is_label:
        of_cell = map(functools.cache(functools.partial(_number, attribute)), cells)
        numbers = [number for number in of_cell if number is not None]
        knots = np.unique(np.quantile(numbers or [0], np.linspace(0, 1, KNOTS)))
        return (
            AttributeColumn(attribute, knots=tuple(map(float, knots))) if len(knots) > 1 else None
        )
    attribute = Attribute(name, "choice")
    choices = functools.cache(functools.partial(_choices, attribute))
    counts = collections.Counter(x for text in cells for x in choices(text))
    shared = tuple(choice for choice, count in counts.most_common(most) if count > 1)
    return AttributeColumn(attribute, choices=shared) if shared else None


def _lists_labels(cells: list[str]) -> bool:
    return 2 * sum("|" in text or ";" in text for text in cells) > len(cells)


def _choices(attribute: Attribute, text: str | None) -> list[str]:
    value = attribute.read(text)
    return list(dict.fromkeys(map(str.casefold, value.choices))) if value else []


@functools.lru_cache(2**17)  # A column is read for its quantiles, and then for each matrix.
def _number(attribute: Attribute, text: str | None) -> float | None:
    value = attribute.read(text)
    return value.number if value else None
