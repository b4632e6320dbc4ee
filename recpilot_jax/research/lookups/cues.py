"""Narrows a look-up's options to those that a question's English words call for.

A small model mostly copies its last example, so it needs few options. Where the words say nothing,
every option stays. The words for degrees and topics are those of the check on an LLM's prose.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from recpilot_jax.catalogue.attributes import Attribute, name_words
from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.reports.grounding.vocabulary import Degree, of_topic, pattern, vocabulary
from recpilot_jax.research.lookups.columns import Column
from recpilot_jax.research.lookups.mentions import Mention, stems
from recpilot_jax.research.lookups.query import Order, Show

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
    """The words of one question that say which table, order and result it wants."""

    def __init__(self, question: str, catalogue: Catalogue) -> None:
        self._text, self._catalogue = question.replace("\u2019", "'"), catalogue
        bounds = "|".join(words for sign, words in _SIGNS.items() if sign != "=")
        self._unbounded = pattern(bounds.replace("#", _NUMBER)).sub(" ", self._text)
        self._unbounded = pattern("start(?:s|ing)? (?:from|at)").sub("lowest", self._unbounded)
        self._is_of_use = bool(vocabulary("en").topics["running"].search(self._text))

    def _says(self, words: str) -> bool:
        return bool(pattern(words).search(self._text))

    def tables(self, names: Collection[str]) -> list[str]:
        """Narrows the table. With items to choose among, the others are never on offer."""
        is_mine, of_reviews = self._says(_MINE), self._says(_REVIEWS)
        called = {
            "candidates": self._says(_THESE),
            "my_events": is_mine and not of_reviews,
            "my_reviews": is_mine and of_reviews,
            "reviews": of_reviews and not is_mine,
        }
        known = [name for name in names if name != "items" or "candidates" not in names]
        return [name for name in known if called.get(name)] or known

    def readings(self, mention: Mention, columns: Sequence[Column]) -> Mention:
        """Narrows the action by the question's verb, and a number by the words around it."""
        if mention[0].column == "action":
            said = [action for action, words in _ACTIONS.items() if self._says(words)][:1]
            return [own for own in mention if own.option.split()[-1] in said] or mention
        numeric = [own for own in mention if own.sign]
        if not numeric:
            return mention
        written = rf"[$€£]?{',?'.join(map(re.escape, numeric[0].written))}"
        signs = [sign for sign, words in _SIGNS.items() if self._says(words.replace("#", written))]
        if not (signed := [own for own in numeric if own.sign in signs[:1]]):
            return mention
        priced = [own for own in signed if own.column in self._of_topic("price", columns)]
        named = [own for own in signed if own.column in self._named(columns)]
        return [own for own in named if own in priced] or [*priced, *named] or signed

    def orders(
        self,
        options: Mapping[str, Order | None],
        columns: Sequence[Column],
        filtered: Collection[str],
    ) -> Mapping[str, Order | None]:
        """Narrows the order. `filtered` are the columns that the question's filters are on."""
        columns = [own for own in columns if own.kind == "number" or own.name not in filtered]
        ends = [end for end, words in _TIMES.items() if self._says(words)]
        wanted = [x for x, own in options.items() if own and own.end in ends]
        for degree in [] if wanted else self._degrees():
            topic = "running" if degree.topic == "price" and self._is_of_use else degree.topic
            about = self._of_topic(topic, columns) if topic else self._named(columns)
            wanted += [
                name
                for name, own in options.items()
                if own and own.column.name in about and own.end == self._end(own.column, degree)
            ]
        return _only(options, wanted)

    def shows(
        self,
        options: Mapping[str, Show],
        columns: Sequence[Column],
        filtered: Collection[str],
        is_ordered: bool,
    ) -> Mapping[str, Show]:
        """Narrows what is shown, by the columns that are named and the words for an aggregate."""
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
            plain = [own.name for own in columns if own.name in named and own.kind != "number"]
            return _only(options, [name for name in plain if name != "time"] or ["title"])
        return _only(options, named)

    def _degrees(self) -> list[Degree]:
        """Returns the comparing words. Of two that overlap, the longer is meant."""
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

    def _end(self, column: Column, degree: Degree) -> str:
        if column.kind == "grade":  # The lowest use of energy is the best grade.
            is_use = self._is_of_use and not degree.of_merit
            return "best" if (degree.sign > 0) != is_use else "worst"
        attribute = self._catalogue.attributes.get(column.name)
        is_turned = degree.of_merit and bool(attribute and attribute.low_is_better)
        return "highest" if (degree.sign > 0) != is_turned else "lowest"

    def _of_topic(self, topic: str, columns: Sequence[Column]) -> list[str]:
        known = self._catalogue.attributes
        attributes = [known.get(own.name) or Attribute(own.name, "number") for own in columns]
        meant = of_topic(topic, attributes)
        return [own.name for own in attributes if own in meant]

    def _named(self, columns: Sequence[Column]) -> list[str]:
        """Returns the columns that the question names, in their own words or else in others."""
        said = set(stems(self._text))
        own = [c.name for c in columns if set(stems(c.words)) <= said]
        topics = [t for t, words in vocabulary("en").topics.items() if words.search(self._text)]
        topics += [topic for topic, words in _TOPICS.items() if self._says(words)]
        others = [name for topic in topics for name in self._of_topic(topic, columns)]
        others += [c.name for c in columns if c.kind == "time" and self._says("when|date|day")]
        kind = self._catalogue.kind_column
        others += [c.name for c in columns if c.name == kind and self._says("kind|type|sort of")]
        if not (own or others):  # A part of a name will do, as in "Does it clean itself?"
            starts = {stem[:5] for stem in said if len(stem) > 3}
            own = [c.name for c in columns if starts & {word[:5] for word in name_words(c.name)}]
        if not (own or others) and self._says("how much|how expensive"):
            others = self._of_topic("price", columns)
        return list(dict.fromkeys([*own, *others]))


def _only(options: Mapping[str, Option], wanted: Iterable[str]) -> Mapping[str, Option]:
    """Returns the wanted options, or all if none of those exists."""
    return {name: options[name] for name in wanted if name in options} or options
