"""Finds the comparisons in a sentence's own words. Each must hold, and must have been claimed."""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.claims import Checked, holds, rivals
from recpilot_jax.reports.grounding.reading import Ids, Reading, Topic
from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW
from recpilot_jax.reports.grounding.vocabulary import VALUE, Degree, of_topic

_UNCHECKED = "a comparison that cannot be checked"
_PUNCTUATION = re.compile("[,;:.]")
_NEED_A_COLUMN = "delivery", "warranty", "noise", "battery", "rating", "energy"


class Cue(NamedTuple):
    """Words of a sentence that compare."""

    start: int
    end: int
    degree: Degree


def check_comparisons(reading: Reading, claims: Sequence[Checked]) -> None:
    """Raises `Unsupported` for a comparison that is false, unclaimed, or cannot be read."""
    text, words = reading.text, reading.words
    for praise in words["praise"].finditer(text):
        check(reading.subject(praise.start()) == reading.passage, "praise of another item")
        text = text[: praise.start()] + "_" * len(praise[0]) + text[praise.end() :]
    cues = _cues(reading, text)
    compared = {own for cue in cues for own in _Comparison(reading, cue, claims).check()}
    first = min((cue.start for cue in cues if cue.degree.level != "plain"), default=len(text))
    for found in words["unread"].finditer(text):
        is_read = any(cue.start < found.end() and found.start() < cue.end for cue in cues)
        is_led_to = first < found.start() or reading.is_masked(0, found.start())
        is_read |= is_led_to and bool(words["against"].fullmatch(found[0]))
        check(is_read, f"{_UNCHECKED}: {found[0]}")
    _require_no_hidden_comparison(reading, claims, compared)
    _check_differences(reading, cues, claims)


def _require_no_hidden_comparison(
    reading: Reading, claims: Sequence[Checked], compared: set[Attribute]
) -> None:
    """Refuses what may be a comparison in words that the check does not know, such as an idiom.

    So an ordered attribute is named only with its value, in a comparison, or as the shopper's wish.
    """
    text, fault = reading.text, _UNCHECKED
    given = {own.attribute for own in reading.references.values() if own.kind != "label"}
    ordered = {own for own in reading.sheet.attributes.values() if own.scale in ("number", "grade")}
    check({claim.attribute for claim in claims} & ordered <= compared | given, fault)
    is_wish = reading.says("wondering")
    for topic in reading.topics if not is_wish and not given & {REVIEW, DESCRIPTION} else ():
        start, end = reading.clause(topic.start)
        is_excused = bool(reading.words["condition"].match(text, start))
        is_excused |= reading.words.ends("aforesaid", text[: topic.start])
        is_excused |= reading.is_masked(start, end) or topic.name in ("bought", "viewed", "reviews")
        is_backed = topic.attributes & (compared | given) or not topic.attributes & ordered
        check(is_backed or is_excused, f"{fault}: {text[topic.start : topic.end]}")
        is_unlisted = not topic.attributes and topic.name in _NEED_A_COLUMN
        check(not is_unlisted or is_excused, f"an attribute that no column has: {topic.name}")
    has_object = any(own.role == "object" for own in reading.mentions)
    is_ranking = reading.says("nobody") or reading.says("others")
    has_grounds = claims or given - {None} or reading.words["praise"].search(text) or is_wish
    has_grounds = has_grounds or any(topic.attributes - ordered for topic in reading.topics)
    check(claims or not is_ranking, "a comparison with no claim")
    check(has_grounds or not has_object, "a comparison with no claim")


def _check_differences(reading: Reading, cues: Sequence[Cue], claims: Sequence[Checked]) -> None:
    """Refuses a value where a difference belongs, as in "€549 cheaper", and the reverse."""
    text, words = reading.text, reading.words
    degrees = [cue for cue in cues if cue.degree.level == "more"]
    for place, own in reading.references.items():
        unit = next((t.end for t in reading.topics if reading.follows(t, place)), place + 1)
        is_gap = any(
            c.start == unit + 1 and not words["against"].fullmatch(text, c.start, c.end)
            for c in degrees
        )
        is_gap |= any(c.end == place - 1 and c.degree.topic == "price" for c in degrees)
        is_gap |= bool(degrees) and words.ends("by", text[:place])
        check(own.kind != "value" or not is_gap, f"a value as a difference: {own.text}")
        is_stated = any(t.end == place - 1 for t in reading.topics)
        is_claimed = not is_stated and any(claim.attribute == own.attribute for claim in claims)
        is_explained = degrees or is_claimed or words["gap"].search(text)
        check(own.kind != "gap" or is_explained, f"a difference as a value: {own.text}")


def _cues(reading: Reading, text: str) -> list[Cue]:
    """Finds the comparing words. Of two that overlap, the longer stays."""
    found = [
        Cue(*own.span(), degree)
        for degree in reading.words.degrees
        for own in degree.pattern.finditer(text)
    ]
    kept: list[Cue] = []
    for cue in sorted(found, key=lambda cue: cue.start - cue.end):
        in_name = any(t.start <= cue.start and cue.end <= t.end for t in reading.topics)
        if not in_name and not any(cue.start < own.end and own.start < cue.end for own in kept):
            kept.append(cue)
    return sorted(kept, key=lambda cue: cue.start)


class _Comparison:
    """What one cue says: of which items, in which attribute, and against which others."""

    def __init__(self, reading: Reading, cue: Cue, claims: Sequence[Checked]) -> None:
        self._reading, self._cue, self._claims, self._sheet = reading, cue, claims, reading.sheet
        self._start, self._end = reading.clause(cue.start)
        self._words, self._ones = reading.text[cue.start : cue.end], reading.subject(cue.start)
        if described := [own for own in reading.mentions if own.start == cue.end + 1]:
            is_before_a_name = reading.words.ends("article", reading.text[: cue.start])
            self._ones = described[0].ids if is_before_a_name else self._ones  # "The dearer B".
        is_paired = reading.words["as"].search(reading.text, cue.end, self._end)
        if cue.degree.level == "as" and not is_paired and not self._says("nobody"):
            self._cue = cue._replace(degree=cue.degree._replace(level="plain"))

    def check(self) -> set[Attribute]:
        """Raises unless the comparison holds. Returns the attributes that it is in."""
        degree, (topic, meant) = self._cue.degree, self._topic()
        unchecked = f"{_UNCHECKED}: {self._words}"
        if degree.level == "same" and not meant and not self._reading.named:
            check(not self._says("others"), unchecked)
            return set()  # As in "the same cable as a phone".
        if degree.level == "plain" and not degree.topic and not meant:
            return set()  # It is general praise, such as "a good fridge".
        found = {own for own in meant if all(self._sheet.fact(id, own) for id in self._ones)}
        check(found, unchecked)
        if degree.level != "plain":
            check(not self._says("vague"), unchecked)
            found &= {claim.attribute for claim in self._claims}
            check(found, f"a comparison with no claim: {self._words}")
        for attribute in found:
            is_turned = attribute.low_is_better and degree.of_merit
            is_turned |= topic == "running" and attribute.scale == "grade" and not degree.of_merit
            sign = degree.sign * (-1 if is_turned else 1)
            check(self._holds(attribute, sign), f"a wrong comparison: {self._words}")
        return found

    def _says(self, name: str, before: bool = False) -> bool:
        return self._reading.says(name, self._start, self._cue.start if before else self._end)

    def _holds(self, attribute: Attribute, sign: int) -> bool:
        sheet, level, ones = self._sheet, self._cue.degree.level, self._ones
        is_denied, objects = self._says("negation", before=True), self._objects()
        if level == "plain":
            return is_denied or self._is_on_that_side(attribute, sign)
        if level == "only":
            return not any(holds(sheet, attribute, ones, [id], 0) for id in rivals(sheet, ones))
        if self._says("nobody", before=True):  # As in "No other is cheaper".
            ones = objects or ones
            return holds(sheet, attribute, ones, rivals(sheet, ones), sign, level != "as")
        has_subject = any(self._start <= m.start < self._cue.start for m in self._reading.mentions)
        if self._says("others", before=True) and not has_subject:
            ones, objects = tuple(rivals(sheet, objects or ones)), objects or ones
        if level == "same" and not objects and len(ones) > 1:
            ones, objects = ones[:1], ones[1:]
        others = objects or self._implied(attribute)
        may_tie = level == "as" or self._reading.says("tie")
        may_tie &= level == "as" or not objects
        sign *= level != "same"
        if is_denied and objects:
            return not any(holds(sheet, attribute, ones, [id], sign, may_tie) for id in others)
        return holds(sheet, attribute, ones, others, sign, may_tie or is_denied) != is_denied

    def _is_superlative(self) -> bool:
        before = self._reading.text[self._start : self._cue.start]
        words, is_most = self._reading.words, self._cue.degree.level == "most"
        is_graded = bool(words["graded"].match(self._words))
        return is_most or (is_graded and words.ends("definite", before))

    def _objects(self) -> Ids:
        """Returns the items that follow as in "than B", or all others for "than the rest"."""
        reading, cue = self._reading, self._cue
        mark = _PUNCTUATION.search(reading.text, cue.end + 1)
        end = mark.start() if mark else len(reading.text)
        for own in reading.mentions:
            if cue.start < own.start < end and own.role != "subject" and own.ids != self._ones:
                return () if cue.degree.level == "most" else own.ids
        return tuple(rivals(self._sheet, self._ones)) * reading.says("others", cue.end, end)

    def _implied(self, attribute: Attribute) -> Sequence[str]:
        """Returns the items with which a cue compares, if it names none."""
        reading, ones = self._reading, self._ones
        named = [id for id in reading.named if id not in ones]
        is_of_two = len(named) < 2 and reading.is_masked(self._cue.end, self._end)
        if self._is_superlative() and not (is_of_two and self._cue.degree.level != "most"):
            return rivals(self._sheet, ones)
        pairs = [{c.item, c.other} for c in self._claims if c.attribute == attribute and c.other]
        claimed = [str(id) for pair in pairs if pair & set(ones) for id in pair - set(ones)]
        passage = [id for id in reading.passage if id not in ones]
        return named or passage or claimed or rivals(self._sheet, ones)

    def _is_on_that_side(self, attribute: Attribute, sign: int) -> bool:
        """Returns whether a word such as "cheap" fits: the item is no dearer than the median."""
        ids = {*self._sheet.compared, *self._ones}
        facts = {id: self._sheet.fact(id, attribute) for id in ids}
        known = {id: own.number for id, own in facts.items() if own and own.number is not None}
        if not set(self._ones) <= known.keys() or not known:
            return attribute.scale == "choice"
        return all(sign * (known[id] - statistics.median(known.values())) >= 0 for id in self._ones)

    def _topic(self) -> tuple[str, frozenset[Attribute]]:
        """Returns the topic that the cue compares in, and the attributes that it can mean."""
        reading, cue, text = self._reading, self._cue, self._reading.text
        topics = [own for own in reading.topics if own.name not in ("bought", "viewed")]
        near = [own for own in topics if self._start <= own.start < self._end]
        after = [own for own in near if own.start >= cue.end]
        is_next = after and len(text[cue.end : after[0].start].replace(VALUE, "").split()) == 0
        running = [own for own in near if own.name == "running"]
        if running and cue.degree.topic in ("", "price") and (running[0] in after or not is_next):
            return running[0][2:]
        if is_next and (cue.degree.topic in ("", "size") or not after[0].attributes):
            return after[0][2:]
        if cue.degree.topic:
            own = of_topic(cue.degree.topic, self._sheet.attributes.values())
            earlier = [t for t in near if t.end == cue.start - 1 and cue.degree.topic == "size"]
            return earlier[0][2:] if earlier else (cue.degree.topic, frozenset(own))
        word = re.match(r"[ -]([^\W\d_]+)", text[cue.end :])
        is_unknown = word and not reading.words["common"].fullmatch(word[1])
        if cue.degree.level == "plain":
            return next((t[2:] for t in near if t.end == cue.start - 1), ("", frozenset()))
        # The unknown word may only lead up to a topic, as in "more usable space".
        is_modifier = word and after and after[0].start == cue.end + len(word[0]) + 1
        if is_unknown and cue.degree.level != "only" and not is_modifier:
            return "", frozenset()  # As in "more reliable".
        name, meant = self._nearest(near, topics)
        listed = self._listed_with(meant, topics)
        if reading.says("list_opening", cue.end, self._end) and not listed:
            return "", frozenset()  # As in "on both price and looks".
        return name, meant | listed

    def _listed_with(self, meant: frozenset[Attribute], topics: Sequence[Topic]) -> set[Attribute]:
        """Returns the further attributes of a list such as "on both power and weight"."""
        found, reading = set[Attribute](), self._reading
        later = [own for own in topics if own.start >= self._cue.end]
        for last, topic in itertools.pairwise(later):
            between = reading.text[last.end : topic.start].strip()
            if later[0].attributes != meant or not reading.words["listing"].fullmatch(between):
                break
            found |= topic.attributes
        return found

    def _nearest(
        self, near: Sequence[Topic], topics: Sequence[Topic]
    ) -> tuple[str, frozenset[Attribute]]:
        """Returns the nearest topic or value in the clause, or else in the sentence."""
        figures = [
            Topic(place, place + 1, "", frozenset([own.attribute]))
            for place, own in self._reading.references.items()
            if own.attribute and own.kind in ("value", "gap")
        ]
        close = [own for own in figures if self._start <= own.start < self._end]
        cue, options = self._cue, [*near, *close] or [*topics, *figures]
        if not options:
            return "", frozenset()
        return min(options, key=lambda t: max(cue.start - t.end, t.start - cue.end))[2:]
