"""Checks that what a sentence takes from a description or a review is quoted, or is its item's."""

import re

from recpilot_jax.reports.grounding.reading import Reading
from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW

RETOLD = 3
"""A sentence may not have this many words of any text, which might be telling it what to say."""
STEM, LEAST_SHARED = 5, 2
"""A sentence draws on a text if they share this many words, each cut to so many letters.

One word is enough for a sentence that names no attribute, or after words such as "has a".
"""
_SOURCES = {"review": REVIEW, "reviews": REVIEW, "description": DESCRIPTION}


def check_quotations(reading: Reading) -> None:
    """Raises `Unsupported` for words put in anyone's mouth, or taken from another item's text."""
    sources = [own for own in reading.topics if own.name in _SOURCES]
    quotes = {at: own for at, own in reading.references.items() if own.kind == "quote"}
    for place, quote in quotes.items():
        check(sources, "a quotation from an unknown source")
        nearest = min(sources, key=lambda own: (own.start > place, abs(place - own.start)))
        check(quote.attribute == _SOURCES[nearest.name], "a quotation from another source")
        if opinion := reading.words["opinion"].search(reading.text, 0, place):
            summary = _stems(reading, reading.text[opinion.end() : place])
            check(not summary, "a quotation that is also summed up")
    if not quotes:
        # Only ratings and counts of reviews can be spoken of with no quotation.
        is_on_ratings = any(own.name in ("rating", "reviews") for own in reading.topics)
        has_speaker = any(own.name != "reviews" for own in sources) and not is_on_ratings
        is_reported = reading.says("speech")
        check(not (is_reported or has_speaker), "reported words with no quotation")
    _check_retelling(reading)


def _check_retelling(reading: Reading) -> None:
    entries = reading.sheet.entries.values()
    names = " ".join([reading.sheet.kind or "", *(entry.title for entry in entries)])
    stems = _stems(reading, reading.text)
    names += " ".join(f" {reading.text[own.start : own.end]}" for own in reading.topics)
    for stem in _stems(reading, names).keys() & stems.keys():
        del stems[stem]
    shared = [
        (entry.id, stems.keys() & _stems(reading, fact.text).keys())
        for entry in entries
        for fact in entry.facts.values()
        if fact.source
    ]
    kinds = {own.kind for own in reading.references.values()}
    is_unbacked = kinds <= {"item", "kind"} and not reading.topics
    for _, words in shared:
        check(len(words) < RETOLD, "a description or a review retold, and not quoted")
        is_feature = any(reading.words.ends("having", reading.text[: stems[own]]) for own in words)
        if len(words) >= (1 if is_unbacked or is_feature else LEAST_SHARED):
            subject = reading.subject(min(stems[word] for word in words))
            owners = {id for id, theirs in shared if len(theirs) >= len(words)}
            check(owners >= set(subject), "another item's description or review")


def _stems(reading: Reading, text: str) -> dict[str, int]:
    """Returns the stems of a text's uncommon words, with their places."""
    words = re.finditer(r"[^\W\d_]{4,}", text)
    kept = (word for word in words if not reading.words.knows(word[0]))
    return {word[0].casefold().removesuffix("s")[:STEM]: word.start() for word in kept}
