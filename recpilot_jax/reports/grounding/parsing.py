"""Works out by word patterns which items and attributes each part of an LLM's sentence is about."""

import itertools
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.references import Masked
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW, FactSheet
from recpilot_jax.reports.grounding.vocabulary import VALUE, Vocabulary, of_topic, pattern

Ids = tuple[str, ...]
OPPOSITE = "opposite"
"""The name of a topic whose words deny its yes-or-no attribute."""


class ItemMention(NamedTuple):
    """The position in a sentence of one item, or of several that are named together."""

    start: int
    end: int
    ids: Ids
    role: str
    """The item's role in the sentence: `subject`, `object` ("than B") or `owner` ("€5 for B")."""


class Topic(NamedTuple):
    """Words in a sentence that name an attribute, with the catalogue's attributes they can mean."""

    start: int
    end: int
    name: str
    attributes: frozenset[Attribute]


class ParsedSentence:
    """An LLM's sentence, with the positions of its clauses and of the items and attributes named.

    `passage` is the item that the passage is about. `previous` is the last sentence's subject,
    which "it" means until this sentence names an item.
    """

    def __init__(
        self, masked: Masked, sheet: FactSheet, words: Vocabulary, passage: Ids, previous: Ids
    ) -> None:
        self.sheet, self.words, self.references = sheet, words, masked.references
        self.passage, self._previous = passage, previous
        self.text = words["harmless"].sub(lambda found: "_" * len(found[0]), masked.text)
        self._harmless = [found.span() for found in words["harmless"].finditer(masked.text)]
        self.topics = self._topics()
        self.mentions = self._mentions()
        self.named = tuple(dict.fromkeys(id for m in self.mentions for id in m.ids))
        marks = pattern(r"[,;:.!?()\u2013\u2014]").finditer(self.text)
        turns = words["turn"].finditer(self.text)
        self._joins = [turn.start() for turn in turns if not self._in_mention(turn.start())]
        self._edges = self._joins + [m.start() for m in marks if not self._in_mention(m.start())]

    def clause(self, place: int) -> tuple[int, int]:
        """Returns the start and the end of the clause that contains a character position."""
        start = max((edge for edge in self._edges if edge <= place), default=0)
        return start, min((edge for edge in self._edges if edge > place), default=len(self.text))

    def clauses(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(sorted({0, *self._edges, len(self.text)}))

    def says(self, name: str, start: int = 0, end: int = sys.maxsize) -> bool:
        """Returns whether a span has words of a class like "negation", outside attribute names."""
        found = self.words[name].finditer(self.text, start, end)
        return any(not any(t.start <= m.start() < t.end for t in self.topics) for m in found)

    def is_harmless(self, start: int, end: int) -> bool:
        """Returns whether a span has words that only look like a comparison, as "of the two"."""
        return any(start < last and first < end for first, last in self._harmless)

    def follows(self, topic: Topic, place: int) -> bool:
        """Returns whether an attribute word directly follows the figure at `place`: "5 litres"."""
        between = self.text[place + 1 : topic.start]
        return topic.start > place and between in (" ", "-", " of ", " de ")

    def subject(self, place: int) -> Ids:
        """Returns the ids of the items that the words at a character position describe."""
        start, end = self.clause(place)
        earlier = [m for m in self.mentions if m.end <= place]
        if self.says("everyone", start, end):
            return tuple(self.sheet.compared)
        if self.says("both", start, place + 1) and not any(m.end > start for m in earlier):
            return self.named if self.named[1:] else (*self._previous, *self.named)
        if earlier and self._is_relative(earlier[-1], place):
            return earlier[-1].ids
        subjects = [m for m in earlier if m.role == "subject"]
        since = subjects[-1].end if subjects else 0
        if self.says("passage", since, place) and (not subjects or self.clause(since)[1] < place):
            return self.passage
        if subjects and self._is_aside(subjects[-1], place):
            subjects.pop()
        if subjects:
            return subjects[-1].ids
        later = [m for m in self.mentions if m.end > place and m.role == "subject"]
        if later and self._leads_up_to(place, later[0].start):
            return later[0].ids
        return self._previous

    @property
    def last_subject(self) -> Ids:
        subjects = [m.ids for m in self.mentions if m.role == "subject"]
        return subjects[-1] if subjects else self._previous

    def _leads_up_to(self, place: int, subject: int) -> bool:
        """Returns whether an opening phrase, such as "At €5,", is about the subject after it."""
        if self.clause(place)[1] > subject:
            return True
        if not self.words["opening"].match(self.text) or set(";:.!?") & {*self.text[place:subject]}:
            return False
        return not any(self.text.rfind(",", 0, subject) < turn < subject for turn in self._joins)

    def _is_aside(self, mention: ItemMention, place: int) -> bool:
        """Says if an item is in a subordinate clause, as in "since B costs less, but ..."."""
        is_cause = self.words.ends("cause", self.text[: mention.start])
        return is_cause and self.says("contrast", mention.end, place)

    def _is_relative(self, mention: ItemMention, place: int) -> bool:
        """Returns whether position `place` is in a relative clause on an item: "B, which costs"."""
        rest = self.text[mention.end : place].lstrip(", ")
        found = self.words["relative"].match(rest)
        if not found or mention.role == "subject":
            return False
        return not re.search("[,;:.]", rest) and (found[0] != "'s" or len(rest.split()) < 5)

    def _in_mention(self, place: int) -> bool:
        return any(m.start < place < m.end for m in self.mentions)

    def _mentions(self) -> list[ItemMention]:
        items = [(at, at + 1, ref.ids) for at, ref in self.references.items() if ref.kind == "item"]
        for found in self.words["top"].finditer(self.text) if self.sheet.top else ():
            is_compared = self.words.ends("against", self.text[: found.start()])
            if is_compared or not found.start():
                items.append((*found.span(), (str(self.sheet.top),)))
        mentions: list[ItemMention] = []
        for start, end, ids in sorted(items):
            between = self.text[mentions[-1].end : start].strip() if mentions else "."
            is_listed = between == "," and self.words["joining"].match(self.text[end:].lstrip(", "))
            if is_listed or self.words["joining"].fullmatch(between):
                mentions[-1] = mentions[-1]._replace(end=end, ids=(*mentions[-1].ids, *ids))
            else:
                mentions.append(ItemMention(start, end, ids, self._role(self.text[:start])))
        return mentions

    def _role(self, before: str) -> str:
        figure = before.rfind(VALUE)
        unit = [topic.end for topic in self.topics if self.follows(topic, figure)]
        rest = before[min(unit, default=figure + 1) :].strip()
        is_figure = figure >= 0 and self.references[figure].kind == "value"
        is_close = "," not in rest and len(rest.split()) < 4
        if is_figure and is_close and self.words.ends("owner", rest):
            return "owner"
        return "object" if self.words.ends("against", before) else "subject"

    def _topics(self) -> list[Topic]:
        """Finds the attribute names in the sentence. Of two that overlap, the longer is kept."""
        kept: dict[tuple[int, int], Topic] = {}
        for topic in sorted(self._every_topic(), key=lambda t: t.start - t.end):
            if same := kept.get(topic[:2]):
                kept[topic[:2]] = same._replace(attributes=same.attributes | topic.attributes)
            elif not any(topic.start < end and start < topic.end for start, end in kept):
                kept[topic[:2]] = topic
        return sorted(kept.values(), key=lambda topic: topic.start)

    def _every_topic(self) -> Iterator[Topic]:
        attributes = [*self.sheet.attributes.values(), REVIEW, DESCRIPTION]
        for name, words in self.words.topics.items():
            meant = frozenset(of_topic(name, attributes))
            yield from (Topic(*found.span(), name, meant) for found in words.finditer(self.text))
        for attribute in self.sheet.attributes.values():
            labels = {attribute.label, self.sheet.language.label(attribute)}
            if attribute.scale != "yes_no":  # "Battery" names `battery_hours`.
                parts = (word for label in list(labels) for word in label.split() if len(word) > 4)
                labels |= {word for word in parts if word not in ("times", "class", "clase")}
            else:  # "Cancels noise" names `noise_cancelling`.
                if attribute.label.endswith("less"):  # "A cord" denies `cordless`.
                    part = pattern(f"{re.escape(attribute.label.removesuffix('less'))}(?:s|e?d)?")
                    for found in part.finditer(self.text):
                        yield Topic(*found.span(), OPPOSITE, frozenset([attribute]))
                stems = [f"{re.escape(word[:5])}\\w*" for word in attribute.words]
                swapped = pattern(r"(?: \w+)? ".join(reversed(stems))) if stems[1:] else None
                for found in swapped.finditer(self.text) if swapped else ():
                    yield Topic(*found.span(), "", frozenset([attribute]))
            names = (
                "[- ]".join(map(re.escape, label.removesuffix("s").split())) for label in labels
            )
            for found in pattern(f"(?:{'|'.join(sorted(names))})s?").finditer(self.text):
                yield Topic(*found.span(), "", frozenset([attribute]))
        for place, ref in self.references.items():
            if ref.kind == "label" and ref.attribute:
                yield Topic(place, place + 1, "", frozenset([ref.attribute]))
