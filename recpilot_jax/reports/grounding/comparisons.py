"""Finds the comparisons in an LLM's sentence. Each must be true, and declared as a claim."""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.claims import VerifiedClaim, holds, others_of
from recpilot_jax.reports.grounding.parsing import Ids, ParsedSentence, Topic
from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW
from recpilot_jax.reports.grounding.vocabulary import VALUE, Degree, of_topic

_UNCHECKED = "a comparison that cannot be checked"
_PUNCTUATION = re.compile("[,;:.]")
_COUNTS = "bought", "viewed", "reviews"


class Comparative(NamedTuple):
    """The position of comparing words, such as "cheaper", in a sentence."""

    start: int
    end: int
    degree: Degree


def check_comparisons(parsed: ParsedSentence, claims: Sequence[VerifiedClaim]) -> None:
    """Raises `Unsupported` if an LLM's sentence compares falsely, unclearly or outside `claims`."""
    text, words = parsed.text, parsed.words
    for praise in words["praise"].finditer(text):
        check(parsed.subject(praise.start()) == parsed.passage, "praise of another item")
        text = text[: praise.start()] + "_" * len(praise[0]) + text[praise.end() :]
    cues = _comparatives(parsed, text)
    compared = {a for cue in cues for a in _ComparisonCheck(parsed, cue, claims).check()}
    first = min((cue.start for cue in cues if cue.degree.level != "plain"), default=len(text))
    for found in words["unread"].finditer(text):
        is_read = any(cue.start < found.end() and found.start() < cue.end for cue in cues)
        is_introduced = first < found.start() or parsed.is_harmless(0, found.start())
        is_read |= is_introduced and bool(words["against"].fullmatch(found[0]))
        check(is_read, f"{_UNCHECKED}: {found[0]}")
    _require_no_hidden_comparison(parsed, claims, compared)
    _check_differences(parsed, cues, claims)


def _require_no_hidden_comparison(
    parsed: ParsedSentence, claims: Sequence[VerifiedClaim], compared: set[Attribute]
) -> None:
    """Rejects an LLM's sentence that may compare items in unrecognised words, such as an idiom.

    An ordered attribute may be named only with its value, in a comparison, or as a shopper's wish.
    """
    text, fault = parsed.text, _UNCHECKED
    given = {ref.attribute for ref in parsed.references.values() if ref.kind != "label"}
    ordered = {a for a in parsed.sheet.attributes.values() if a.scale in ("number", "grade")}
    check({claim.attribute for claim in claims} & ordered <= compared | given, fault)
    is_wish = parsed.says("wondering")
    for topic in parsed.topics if not is_wish and not given & {REVIEW, DESCRIPTION} else ():
        start, end = parsed.clause(topic.start)
        is_excused = bool(parsed.words["condition"].match(text, start))
        is_excused |= parsed.words.ends("aforesaid", text[: topic.start])
        is_excused |= parsed.is_harmless(start, end) or topic.name in _COUNTS
        is_backed = topic.attributes & (compared | given) or not topic.attributes & ordered
        check(is_backed or is_excused, f"{fault}: {text[topic.start : topic.end]}")
    has_object = any(mention.role == "object" for mention in parsed.mentions)
    is_ranking = parsed.says("nobody") or parsed.says("others")
    has_grounds = claims or given - {None} or parsed.words["praise"].search(text) or is_wish
    has_grounds = has_grounds or any(topic.attributes - ordered for topic in parsed.topics)
    check(claims or not is_ranking, "a comparison with no claim")
    check(has_grounds or not has_object, "a comparison with no claim")


def _check_differences(
    parsed: ParsedSentence, cues: Sequence[Comparative], claims: Sequence[VerifiedClaim]
) -> None:
    """Rejects an LLM's use of a value as a difference ("{A.price} cheaper"), and the reverse."""
    text, words = parsed.text, parsed.words
    degrees = [cue for cue in cues if cue.degree.level == "more"]
    for place, ref in parsed.references.items():
        unit = next((t.end for t in parsed.topics if parsed.follows(t, place)), place + 1)
        is_gap = any(
            c.start == unit + 1 and not words["against"].fullmatch(text, c.start, c.end)
            for c in degrees
        )
        is_gap |= any(c.end == place - 1 and c.degree.topic == "price" for c in degrees)
        is_gap |= bool(degrees) and words.ends("by", text[:place])
        check(ref.kind != "value" or not is_gap, f"a value as a difference: {ref.text}")
        is_stated = any(t.end == place - 1 for t in parsed.topics)
        is_claimed = not is_stated and any(claim.attribute == ref.attribute for claim in claims)
        is_explained = degrees or is_claimed or words["gap"].search(text)
        check(ref.kind != "gap" or is_explained, f"a difference as a value: {ref.text}")


def _comparatives(parsed: ParsedSentence, text: str) -> list[Comparative]:
    """Finds words such as "cheaper" in a sentence. Of two that overlap, the longer is kept."""
    found = [
        Comparative(*match.span(), degree)
        for degree in parsed.words.degrees
        for match in degree.pattern.finditer(text)
    ]
    kept: list[Comparative] = []
    for cue in sorted(found, key=lambda cue: cue.start - cue.end):
        in_name = any(t.start <= cue.start and cue.end <= t.end for t in parsed.topics)
        if not in_name and not any(cue.start < c.end and c.start < cue.end for c in kept):
            kept.append(cue)
    return sorted(kept, key=lambda cue: cue.start)


class _ComparisonCheck:
    """Works out which items and attribute a word such as "cheaper" refers to, and verifies it."""

    def __init__(
        self, parsed: ParsedSentence, cue: Comparative, claims: Sequence[VerifiedClaim]
    ) -> None:
        self._parsed, self._cue, self._claims, self._sheet = parsed, cue, claims, parsed.sheet
        self._start, self._end = parsed.clause(cue.start)
        self._words, self._ones = parsed.text[cue.start : cue.end], parsed.subject(cue.start)
        if described := [m for m in parsed.mentions if m.start == cue.end + 1]:
            is_before_a_name = parsed.words.ends("article", parsed.text[: cue.start])
            self._ones = described[0].ids if is_before_a_name else self._ones  # "The dearer B".
        is_paired = parsed.words["as"].search(parsed.text, cue.end, self._end)
        if cue.degree.level == "as" and not is_paired and not self._says("nobody"):
            self._cue = cue._replace(degree=cue.degree._replace(level="plain"))

    def check(self) -> set[Attribute]:
        """Raises `Unsupported` unless the comparison is true. Returns the attributes compared."""
        degree, (topic, meant) = self._cue.degree, self._topic()
        unchecked = f"{_UNCHECKED}: {self._words}"
        if degree.level == "same" and not meant and not self._parsed.named:
            check(not self._says("others"), unchecked)
            return set()  # As in "the same cable as a phone".
        if degree.level == "plain" and not degree.topic and not meant:
            return set()  # It is general praise, such as "a good fridge".
        found = {a for a in meant if all(self._sheet.fact(id, a) for id in self._ones)}
        check(found, unchecked)
        if degree.level != "plain":
            check(not self._says("vague"), unchecked)
            found &= {claim.attribute for claim in self._claims}
            check(found, f"a comparison with no claim: {self._words}")
        for attribute in found:
            is_energy_grade = topic == "running" and attribute.scale == "grade"
            is_reversed = attribute.low_is_better if degree.is_quality else is_energy_grade
            sign = degree.sign * (-1 if is_reversed else 1)
            check(self._holds(attribute, sign), f"a wrong comparison: {self._words}")
        return found

    def _says(self, name: str, before: bool = False) -> bool:
        return self._parsed.says(name, self._start, self._cue.start if before else self._end)

    def _holds(self, attribute: Attribute, sign: int) -> bool:
        sheet, level, ones = self._sheet, self._cue.degree.level, self._ones
        is_denied, objects = self._says("negation", before=True), self._objects()
        if level == "plain":
            return is_denied or self._is_on_that_side(attribute, sign)
        if level == "only":
            return not any(holds(sheet, attribute, ones, [id], 0) for id in others_of(sheet, ones))
        if self._says("nobody", before=True):  # As in "No other is cheaper".
            ones = objects or ones
            return holds(sheet, attribute, ones, others_of(sheet, ones), sign, level != "as")
        has_subject = any(self._start <= m.start < self._cue.start for m in self._parsed.mentions)
        if self._says("others", before=True) and not has_subject:
            ones, objects = tuple(others_of(sheet, objects or ones)), objects or ones
        if level == "same" and not objects and len(ones) > 1:
            ones, objects = ones[:1], ones[1:]
        others = objects or self._implied(attribute)
        may_tie = level == "as" or self._parsed.says("tie")
        may_tie &= level == "as" or not objects
        sign *= level != "same"
        if is_denied and objects:
            return not any(holds(sheet, attribute, ones, [id], sign, may_tie) for id in others)
        return holds(sheet, attribute, ones, others, sign, may_tie or is_denied) != is_denied

    def _is_superlative(self) -> bool:
        before = self._parsed.text[self._start : self._cue.start]
        words, is_most = self._parsed.words, self._cue.degree.level == "most"
        is_graded = bool(words["graded"].match(self._words))
        return is_most or (is_graded and words.ends("definite", before))

    def _objects(self) -> Ids:
        """Returns the ids compared against: B's in "than B", or all others in "than the rest"."""
        parsed, cue = self._parsed, self._cue
        mark = _PUNCTUATION.search(parsed.text, cue.end + 1)
        end = mark.start() if mark else len(parsed.text)
        for m in parsed.mentions:
            if cue.start < m.start < end and m.role != "subject" and m.ids != self._ones:
                return () if cue.degree.level == "most" else m.ids
        return tuple(others_of(self._sheet, self._ones)) * parsed.says("others", cue.end, end)

    def _implied(self, attribute: Attribute) -> Sequence[str]:
        """Returns the items that a comparison is against, when the sentence does not name them."""
        parsed, ones = self._parsed, self._ones
        named = [id for id in parsed.named if id not in ones]
        is_of_two = len(named) < 2 and parsed.is_harmless(self._cue.end, self._end)
        if self._is_superlative() and not (is_of_two and self._cue.degree.level != "most"):
            return others_of(self._sheet, ones)
        pairs = [{c.item, c.other} for c in self._claims if c.attribute == attribute and c.other]
        claimed = [str(id) for pair in pairs if pair & set(ones) for id in pair - set(ones)]
        passage = [id for id in parsed.passage if id not in ones]
        return named or passage or claimed or others_of(self._sheet, ones)

    def _is_on_that_side(self, attribute: Attribute, sign: int) -> bool:
        """Returns whether a word such as "cheap" fits: the item is no dearer than the median."""
        ids = {*self._sheet.compared, *self._ones}
        facts = {id: self._sheet.fact(id, attribute) for id in ids}
        known = {id: fact.number for id, fact in facts.items() if fact and fact.number is not None}
        if not set(self._ones) <= known.keys() or not known:
            return attribute.scale == "choice"
        return all(sign * (known[id] - statistics.median(known.values())) >= 0 for id in self._ones)

    def _topic(self) -> tuple[str, frozenset[Attribute]]:
        """Returns the comparison's topic, such as "size", and the attributes that it can mean."""
        parsed, cue, text = self._parsed, self._cue, self._parsed.text
        topics = [topic for topic in parsed.topics if topic.name not in ("bought", "viewed")]
        near = [t for t in topics if self._start <= t.start < self._end]
        after = [t for t in near if t.start >= cue.end]
        is_next = after and len(text[cue.end : after[0].start].replace(VALUE, "").split()) == 0
        running = [t for t in near if t.name == "running"]
        if running and cue.degree.topic in ("", "price") and (running[0] in after or not is_next):
            return running[0][2:]
        if is_next and (cue.degree.topic in ("", "size") or not after[0].attributes):
            return after[0][2:]
        if cue.degree.topic:
            about = of_topic(cue.degree.topic, self._sheet.attributes.values())
            earlier = [t for t in near if t.end == cue.start - 1 and cue.degree.topic == "size"]
            return earlier[0][2:] if earlier else (cue.degree.topic, frozenset(about))
        word = re.match(r"[ -]([^\W\d_]+)", text[cue.end :])
        is_unknown = word and not parsed.words["common"].fullmatch(word[1])
        if cue.degree.level == "plain":
            return next((t[2:] for t in near if t.end == cue.start - 1), ("", frozenset()))
        # The unknown word may only lead up to a topic, as in "more usable space".
        is_modifier = word and after and after[0].start == cue.end + len(word[0]) + 1
        if is_unknown and cue.degree.level != "only" and not is_modifier:
            return "", frozenset()  # As in "more reliable".
        name, meant = self._nearest(near, topics)
        listed = self._listed_with(meant, topics)
        if parsed.says("list_opening", cue.end, self._end) and not listed:
            return "", frozenset()  # As in "on both price and looks".
        return name, meant | listed

    def _listed_with(self, meant: frozenset[Attribute], topics: Sequence[Topic]) -> set[Attribute]:
        """Returns the other attributes that a comparison lists, as in "both power and weight"."""
        found, parsed = set[Attribute](), self._parsed
        later = [topic for topic in topics if topic.start >= self._cue.end]
        for last, topic in itertools.pairwise(later):
            between = parsed.text[last.end : topic.start].strip()
            if later[0].attributes != meant or not parsed.words["listing"].fullmatch(between):
                break
            found |= topic.attributes
        return found

    def _nearest(
        self, near: Sequence[Topic], topics: Sequence[Topic]
    ) -> tuple[str, frozenset[Attribute]]:
        """Returns the attribute named nearest to a word such as "higher", preferring its clause."""
        figures = [
            Topic(place, place + 1, "", frozenset([ref.attribute]))
            for place, ref in self._parsed.references.items()
            if ref.attribute and ref.kind in ("value", "gap")
        ]
        close = [figure for figure in figures if self._start <= figure.start < self._end]
        cue, options = self._cue, [*near, *close] or [*topics, *figures]
        if not options:
            return "", frozenset()
        return min(options, key=lambda t: max(cue.start - t.end, t.start - cue.end))[2:]
