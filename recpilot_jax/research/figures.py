"""Checks that each number in an answer comes from a row or the catalogue, for the right item."""

import calendar
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from recpilot_jax.catalogue.attributes import CURRENCIES, Attribute, to_number
from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.reports.terms import Term
from recpilot_jax.research.tree import Cells

MONTHS = frozenset(calendar.month_name[1:])
_BOUNDS = {"under", "below", "over", "above", "within", "budget", "your", "than"}
_NO_MONEY = {"rating", "ratings", "mean_rating", "buyers"}


class Figures:
    """The numbers that an answer may use: those of the rows, the catalogue and the question.

    `counts` are further numbers that a reader could count, such as how many rows a step found.
    """

    def __init__(
        self, catalogue: Catalogue, rows: Sequence[Cells], question: str, counts: Collection[int]
    ) -> None:
        self._catalogue, self._rows, self._counts = catalogue, rows, counts
        self._asked = set(_numbers([question]))

    def gives(self, sentence: Sequence[Term], place: int, items: Collection[str]) -> bool:
        """Returns whether the data has the number at `place` for one of `items`.

        If `items` is empty, any row will do.
        """
        term, after = sentence[place], sentence[place + 1 : place + 2]
        before = [earlier.text.lower() for earlier in sentence[max(place - 3, 0) : place]]
        if term.meaning in (5, 10) and (before[-2:] == ["out", "of"] or before[-1:] == ["/"]):
            return True
        spoken = list(self._catalogue.attributes.values())
        skipped, known = {"item", "review", "time"}, set[float]()
        if term.text[0] in CURRENCIES:
            spoken = [attribute for attribute in spoken if attribute.is_price]
            skipped |= _NO_MONEY
        elif near := [t for t in (*after, *sentence[:place][-2:]) if t.kind == "attribute"]:
            spoken, skipped = near[0].meaning, skipped | _NO_MONEY
        elif not (after and after[0].text.startswith("star")):
            known |= set(self._counts)
            skipped -= {"review"} if "review" in before else set()
            if any(t.text in MONTHS or re.fullmatch(r"(19|20)\d\d", t.text) for t in sentence):
                skipped.remove("time")
        if not items or _BOUNDS & set(before) or (after and after[0].text == "per"):
            known |= self._asked
        decimals = re.search(r"\.(\d+)$", term.text)
        return any(
            round(number, len(decimals[1]) if decimals else 0) == term.meaning
            for number in (*known, *self._given(items, spoken, skipped))
        )

    def _given(
        self, items: Collection[str], spoken: Sequence[Attribute], skipped: set[str]
    ) -> Iterator[float]:
        """Yields the numbers that the rows and the catalogue have for the items.

        A query can compute any column, so a number in a column that is not an attribute is trusted.
        """
        skipped = skipped | self._catalogue.attributes.keys() - {a.name for a in spoken}
        for row in self._rows:
            if not items or "item" not in row or row["item"] in items:
                yield from _numbers(text for name, text in row.items() if name not in skipped)
        for item in self._catalogue.items(items):
            values = (item.values.get(a.name) for a in spoken if a.scale == "number")
            yield from (value.number for value in values if value and value.number is not None)


def _numbers(texts: Iterable[str]) -> Iterator[float]:
    """Returns the numbers in the texts, except for those inside an id or a link."""
    text = re.sub(r"\S*://\S*|\b[^\W\d]\w*", " ", " ".join(texts))
    return (n for n in map(to_number, re.findall(r"\d(?:[.,]?\d)*", text)) if n is not None)
