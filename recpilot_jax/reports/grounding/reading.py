"""Reads which items and which attributes each part of a masked sentence speaks of."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.references import Masked
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW, Sheet
from recpilot_jax.reports.grounding.vocabulary import VALUE, Vocabulary, of_topic, pattern

Ids = tuple[str, ...]


class Mention(NamedTuple):
    """Items that are named together."""

    start: int
    end: int
    ids: Ids
    role: str
    """`subject`; `object`, as after "than"; or `owner`, as in "€5 for B"."""


class Topic(NamedTuple):
    """Words that name an attribute, with the sheet's attributes that they can mean."""

    start: int
    end: int
    name: str
    attributes: frozenset[Attribute]


class Reading:
    """A sentence under the item `passage`. Until it names an item, it speaks of `carried`."""

    def __init__(
        self, masked: Masked, sheet: Sheet, words: Vocabulary, passage: Ids, carried: Ids
    ) -> None:
        self.sheet, self.words, self.references = sheet, words, masked.references
        self.passage, self._carried = passage, carried
        self.text = words["harmless"].sub(lambda found: "_" * len(found[0]), masked.text)
        self._masked = [found.span() for found in words["harmless"].finditer(masked.text)]
        self.topics = self._topics()
        self.mentions = self._mentions()
        self.named = tuple(dict.fromkeys(id for own in self.mentions for id in own.ids))
        marks = pattern(r"[,;:.!?()\u2013\u2014]").finditer(self.text)
        turns = words["turn"].finditer(self.text)
        self._turns = [turn.start() for turn in turns if not self._is_named(turn.start())]
        self._edges = self._turns + [m.start() for m in marks if not self._is_named(m.start())]

    def clause(self, place: int) -> tuple[int, int]:
        """Returns where the clause around a place starts and ends."""
        start = max((edge for edge in self._edges if edge <= place), default=0)
        return start, min((edge for edge in self._edges if edge > place), default=len(self.text))

    def says(self, name: str, start: int = 0, end: int = sys.maxsize) -> bool:
        """Returns whether words of a class stand in a span, other than in an attribute's name."""
        found = self.words[name].finditer(self.text, start, end)
        return any(not any(t.start <= own.start() < t.end for t in self.topics) for own in found)

    def is_masked(self, start: int, end: int) -> bool:
        """Returns whether a span has words that only look like a comparison, as "of the two"."""
        return any(start < last and first < end for first, last in self._masked)

    def follows(self, topic: Topic, place: int) -> bool:
        """Returns whether a topic names the figure at a place, as in "5 litres" or "5 of room"."""
        between = self.text[place + 1 : topic.start]
        return topic.start > place and between in (" ", "-", " of ", " de ")

    def subject(self, place: int) -> Ids:
        """Returns the items of which the sentence says whatever stands at a place."""
        start, end = self.clause(place)
        earlier = [own for own in self.mentions if own.end <= place]
        if self.says("everyone", start, end):
            return tuple(self.sheet.compared)
        if self.says("both", start, place + 1) and not any(own.end > start for own in earlier):
            return self.named if self.named[1:] else (*self._carried, *self.named)
        if earlier and self._is_relative(earlier[-1], place):
            return earlier[-1].ids
        subjects = [own for own in earlier if own.role == "subject"]
        since = subjects[-1].end if subjects else 0
        if self.says("passage", since, place) and (not subjects or self.clause(since)[1] < place):
            return self.passage
        if subjects and self._is_aside(subjects[-1], place):
            subjects.pop()
        if subjects:
            return subjects[-1].ids
        later = [own for own in self.mentions if own.end > place and own.role == "subject"]
        if later and self._leads_up_to(place, later[0].start):
            return later[0].ids
        return self._carried

    @property
    def last_subject(self) -> Ids:
        subjects = [own.ids for own in self.mentions if own.role == "subject"]
        return subjects[-1] if subjects else self._carried

    def _leads_up_to(self, place: int, subject: int) -> bool:
        """Returns whether an opening phrase, such as "At €5,", is about the subject after it."""
        if self.clause(place)[1] > subject:
            return True
        if not self.words["opening"].match(self.text) or set(";:.!?") & {*self.text[place:subject]}:
            return False
        return not any(self.text.rfind(",", 0, subject) < turn < subject for turn in self._turns)

    def _is_aside(self, mention: Mention, place: int) -> bool:
        """Returns whether a clause such as "since B costs less" has given way to a "but"."""
        is_cause = self.words.ends("cause", self.text[: mention.start])
        return is_cause and self.says("contrast", mention.end, place)

    def _is_relative(self, mention: Mention, place: int) -> bool:
        """Returns whether a place is in a clause such as "than B, which costs more"."""
        rest = self.text[mention.end : place].lstrip(", ")
        found = self.words["relative"].match(rest)
        if not found or mention.role == "subject":
            return False
        return not re.search("[,;:.]", rest) and (found[0] != "'s" or len(rest.split()) < 5)

    def _is_named(self, place: int) -> bool:
        return any(own.start < place < own.end for own in self.mentions)

    def _mentions(self) -> list[Mention]:
        items = [(at, at + 1, own.ids) for at, own in self.references.items() if own.kind == "item"]
        for found in self.words["top"].finditer(self.text) if self.sheet.top else ():
            is_compared = self.words.ends("against", self.text[: found.start()])
            if is_compared or not found.start():
                items.append((*found.span(), (str(self.sheet.top),)))
        mentions: list[Mention] = []
        for start, end, ids in sorted(items):
            between = self.text[mentions[-1].end : start].strip() if mentions else "."
            is_listed = between == "," and self.words["joining"].match(self.text[end:].lstrip(", "))
            if is_listed or self.words["joining"].fullmatch(between):
                mentions[-1] = mentions[-1]._replace(end=end, ids=(*mentions[-1].ids, *ids))
            else:
                mentions.append(Mention(start, end, ids, self._role(self.text[:start])))
        return mentions

    def _role(self, before: str) -> str:
        figure = before.rfind(VALUE)
        unit = [own.end for own in self.topics if self.follows(own, figure)]
        rest = before[min(unit, default=figure + 1) :].strip()
        is_figure = figure >= 0 and self.references[figure].kind == "value"
        is_close = "," not in rest and len(rest.split()) < 4
        if is_figure and is_close and self.words.ends("owner", rest):
            return "owner"
        return "object" if self.words.ends("against", before) else "subject"

    def _topics(self) -> list[Topic]:
        """Finds the names of attributes. Of two that overlap, the longer stays."""
        kept: dict[tuple[int, int], Topic] = {}
        for own in sorted(self._every_topic(), key=lambda own: own.start - own.end):
            if same := kept.get(own[:2]):
                kept[own[:2]] = same._replace(attributes=same.attributes | own.attributes)
            elif not any(own.start < end and start < own.end for start, end in kept):
                kept[own[:2]] = own
        return sorted(kept.values(), key=lambda own: own.start)

    def _every_topic(self) -> Iterator[Topic]:
        attributes = [*self.sheet.attributes.values(), REVIEW, DESCRIPTION]
        for name, words in self.words.topics.items():
            meant = frozenset(of_topic(name, attributes))
            yield from (Topic(*found.span(), name, meant) for found in words.finditer(self.text))
        for attribute in self.sheet.attributes.values():
            labels = {attribute.label, self.sheet.language.label(attribute)}
            if attribute.scale != "yes_no":  # "Battery" names `battery_hours`.
                parts = (word for own in list(labels) for word in own.split() if len(word) > 4)
                labels |= {word for word in parts if word not in ("times", "class", "clase")}
            else:  # "Cancels noise" names `noise_cancelling`.
                stems = [f"{re.escape(word[:5])}\\w*" for word in attribute.words]
                turned = pattern(r"(?: \w+)? ".join(reversed(stems))) if stems[1:] else None
                for found in turned.finditer(self.text) if turned else ():
                    yield Topic(*found.span(), "", frozenset([attribute]))
            spelt = ("[- ]".join(map(re.escape, own.removesuffix("s").split())) for own in labels)
            for found in pattern(f"(?:{'|'.join(sorted(spelt))})s?").finditer(self.text):
                yield Topic(*found.span(), "", frozenset([attribute]))
        for place, own in self.references.items():
            if own.kind == "label" and own.attribute:
                yield Topic(place, place + 1, "", frozenset([own.attribute]))
