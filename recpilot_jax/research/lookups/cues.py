"""Uses a question's English keywords to narrow the SQL options from which an LLM chooses.

A small LLM mostly copies its last example, so it needs few options. Where no keyword applies, every
option stays. The patterns for comparatives and attributes come from the grounding check.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from recpilot_jax.catalogue.attributes import Attribute, name_words
from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.reports.grounding.vocabulary import Degree, of_topic, pattern, vocabulary
from recpilot_jax.research.lookups.columns import TableColumn
from recpilot_jax.research.lookups.mentions import Mention, stems
from recpilot_jax.research.lookups.query import Projection, SortOrder

Option = TypeVar("Option")
_ACTIONS = {
    "cart": "cart|basket",
    "favorite": r"favou?rit\w+|wish ?list\w*|saved",
    "click": r"view\w*|look(?:ed)? at|click\w*|brows\w+",
    "purchase": r"bought|buy|purchas\w+|order\w*|paid|pay|spen[dt]|own|got|get",
}
_PAST = r"bought|paid|spent|put|own|got|wrote|(?!need)\w+ed"
_MINE = (
    rf"(?:did|have|had) I|I(?:'ve| have)?(?: \w+)? (?:{_PAST})|"
    "my(?! budget| kitchen| family| (?:short)?list)"
)
_REVIEWS = r"reviews?|reviewers?|say|said|think|complain\w*|opinions?|wrote|write"
_THESE = (
    "these|those|them|they|(?:the|which) ones|shortlist|"
    "which (?:one|is|has|of|would)|the (?:two|three|four)"
)
_SIGNS = {
    "<=": r"between \S+ and #|from \S+ to #|"
    "(?:at most|up to|no more than|not more than|max(?:imum)?(?: of)?|budget (?:of|is)) #|"
    r"#(?: \w+)? or (?:less|fewer|under|below|lower)",
    ">=": r"(?:between|at least|no less than|min(?:imum)?(?: of)?) #|"
    r"#(?: \w+)? or (?:more|over|above|\w+er)",
    "<": r"(?:under|below|(?:less|fewer|lower|cheaper|smaller|quieter)(?: \w+)? than) #",
    ">": r"(?:over|above|(?:more|\w+er)(?: \w+)? than) #",
    "=": r"(?:exactly|with|has|have) #|#-\w+",
}
_NUMBER = r"[$€£]?(?:\d[\d,.]*[a-z]{0,3}|two|three|four|five|six|seven|eight|nine|ten)"
_TOPICS = {
    "price": "spent|paid|sets? (?:me|us) back|charg(?:e|ing)|go(?:es|ing)? for",
    "size": "big|large|fits?",
    "noise": "loud|quiet|noisy",
    "speed": "fast",
    "power": "powerful",
    "brand": "who (?:makes|made|manufactures)|makers?|manufacturers?|company|(?:which|what) make",
    "popularity": "people|shoppers|customers|sold|sells|been (?:bought|purchased)",
}
_TIMES = {"first": "first|earliest|oldest", "last": "last|latest|newest|recent(?:ly)?"}
_AGGREGATES = {
    "average": "average|avg|mean|typical(?:ly)?",
    "total": "total|altogether|in all|overall|sum|combined|add up|spent",
}


class Cues:
    """The keywords of a shopper's question, which hint at the SQL table, order and output."""

    def __init__(self, question: str, catalogue: Catalogue) -> None:
        self._text, self._catalogue = question.replace("\u2019", "'"), catalogue
        bounds = "|".join(words for sign, words in _SIGNS.items() if sign != "=")
        self._unbounded = pattern(bounds.replace("#", _NUMBER)).sub(" ", self._text)
        self._unbounded = pattern("start(?:s|ing)? (?:from|at)").sub("lowest", self._unbounded)
        self._is_of_use = bool(vocabulary("en").topics["running"].search(self._text))

    def _says(self, words: str) -> bool:
        return bool(pattern(words).search(self._text))

    def tables(self, names: Collection[str]) -> list[str]:
        """Returns the SQL tables the question can mean. A `candidates` table replaces `items`."""
        is_mine, of_reviews = self._says(_MINE), self._says(_REVIEWS)
        called = {
            "candidates": self._says(_THESE),
            "my_events": is_mine and not of_reviews,
            "my_reviews": is_mine and of_reviews,
            "reviews": of_reviews and not is_mine,
        }
        known = [name for name in names if name != "items" or "candidates" not in names]
        return [name for name in known if called.get(name)] or known

    def readings(self, mention: Mention, columns: Sequence[TableColumn]) -> Mention:
        """Narrows the SQL filters a phrase can mean: an action by verb, a number by its context."""
        if mention[0].column == "action":
            verbs = [action for action, words in _ACTIONS.items() if self._says(words)][:1]
            return [f for f in mention if f.option.split()[-1] in verbs] or mention
        numeric = [f for f in mention if f.sign]
        if not numeric:
            return mention
        written = rf"[$€£]?{',?'.join(map(re.escape, numeric[0].written))}"
        signs = [sign for sign, words in _SIGNS.items() if self._says(words.replace("#", written))]
        if not (signed := [f for f in numeric if f.sign in signs[:1]]):
            return mention
        priced = [f for f in signed if f.column in self._of_topic("price", columns)]
        named = [f for f in signed if f.column in self._named(columns)]
        return [f for f in named if f in priced] or [*priced, *named] or signed

    def orders(
        self,
        options: Mapping[str, SortOrder | None],
        columns: Sequence[TableColumn],
        filtered: Collection[str],
    ) -> Mapping[str, SortOrder | None]:
        """Narrows the ORDER BY `options` by the question's words and the `filtered` columns."""
        columns = [c for c in columns if c.kind == "number" or c.name not in filtered]
        ends = [end for end, words in _TIMES.items() if self._says(words)]
        wanted = [x for x, o in options.items() if o and o.end in ends]
        for degree in [] if wanted else self._degrees():
            topic = "running" if degree.topic == "price" and self._is_of_use else degree.topic
            about = self._of_topic(topic, columns) if topic else self._named(columns)
            wanted += [
                name
                for name, o in options.items()
                if o and o.column.name in about and o.end == self._end(o.column, degree)
            ]
        return _only(options, wanted)

    def shows(
        self,
        options: Mapping[str, Projection],
        columns: Sequence[TableColumn],
        filtered: Collection[str],
        is_ordered: bool,
    ) -> Mapping[str, Projection]:
        """Narrows the `options` for what a query selects, by question words such as "total"."""
        every = self._named(columns)
        named = [name for name in every if name not in filtered]
        by_kind = [f"count by {name}" for name in named if f"count by {name}" in options]
        if by_kind and not is_ordered and self._says("most|commonest|biggest|largest|widest"):
            return _only(options, by_kind)
        if self._says("how many|number of|count") and not is_ordered:
            is_of_an_item = "item" in filtered and named
            return _only(options, named if is_of_an_item else ["count"])
        for aggregate, words in _AGGREGATES.items():
            wanted = [f"{aggregate} {name}" for name in named or every]
            if self._says(words) and not is_ordered and options.keys() & wanted:
                return _only(options, wanted)
        if is_ordered:
            plain = [c.name for c in columns if c.name in named and c.kind != "number"]
            return _only(options, [name for name in plain if name != "time"] or ["title"])
        return _only(options, named)

    def grouped(self, show: Projection, order: SortOrder | None) -> Projection:
        """Reads "which brand has the highest average price" as a ranking of brands, not items."""
        by = show.column if show.column and show.column.kind == "choice" else None
        if by and order and order.column.kind == "number" and not show.aggregate:
            for aggregate in (x for x, words in _AGGREGATES.items() if self._says(words)):
                return Projection(order.column, aggregate, by)
        return show

    def _degrees(self) -> list[Degree]:
        """Finds words such as "cheaper" in the question. Of two that overlap, the longer wins."""
        found = [
            (match.span(), degree)
            for degree in vocabulary("en").degrees
            if degree.level in ("more", "most") or (degree.level == "as" and self._says("possible"))
            for match in degree.pattern.finditer(self._unbounded)
        ]
        spans = {span for span, _ in found}
        return [
            degree
            for span, degree in found
            if not any(a <= span[0] and span[1] <= b for a, b in spans - {span})
        ]

    def _end(self, column: TableColumn, degree: Degree) -> str:
        if column.kind == "grade":  # The lowest use of energy is the best grade.
            is_use = self._is_of_use and not degree.is_quality
            return "best" if (degree.sign > 0) != is_use else "worst"
        attribute = self._catalogue.attributes.get(column.name)
        is_reversed = degree.is_quality and bool(attribute and attribute.low_is_better)
        return "highest" if (degree.sign > 0) != is_reversed else "lowest"

    def _of_topic(self, topic: str, columns: Sequence[TableColumn]) -> list[str]:
        known = self._catalogue.attributes
        attributes = [known.get(c.name) or Attribute(c.name, "number") for c in columns]
        meant = of_topic(topic, attributes)
        return [a.name for a in attributes if a in meant]

    def _named(self, columns: Sequence[TableColumn]) -> list[str]:
        """Returns the columns that the question names, directly or by a synonym."""
        asked = set(stems(self._text))
        direct = [c.name for c in columns if set(stems(c.words)) <= asked]
        topics = [t for t, words in vocabulary("en").topics.items() if words.search(self._text)]
        topics += [topic for topic, words in _TOPICS.items() if self._says(words)]
        others = [name for topic in topics for name in self._of_topic(topic, columns)]
        others += [c.name for c in columns if c.kind == "time" and self._says("when|date|day")]
        kind = self._catalogue.kind_column
        others += [c.name for c in columns if c.name == kind and self._says("kind|type|sort of")]
        if not (direct or others):  # A part of a name will do, as in "Does it clean itself?"
            starts = {stem[:5] for stem in asked if len(stem) > 3}
            direct = [c.name for c in columns if starts & {word[:5] for word in name_words(c.name)}]
        if not (direct or others) and self._says("how much|how expensive"):
            others = self._of_topic("price", columns)
        return list(dict.fromkeys([*direct, *others]))


def _only(options: Mapping[str, Option], wanted: Iterable[str]) -> Mapping[str, Option]:
    """Returns the entries of `options` whose keys are in `wanted`, or all of them if none is."""
    return {name: options[name] for name in wanted if name in options} or options
