"""Checks that an LLM's sentence quotes descriptions and reviews, and credits the right item."""

import re

from recpilot_jax.reports.grounding.parsing import ParsedSentence
from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW

RETOLD = 3
"""A sentence copying this many words of a review or description may be injected, so is dropped."""
STEM, LEAST_SHARED = 5, 2
"""An LLM's sentence draws on a review or description if they share LEAST_SHARED word stems.

A stem has STEM letters. One is enough if no attribute is named, or after words such as "has a".
"""
_SOURCES = {"review": REVIEW, "reviews": REVIEW, "description": DESCRIPTION}


def check_quotations(parsed: ParsedSentence) -> None:
    """Raises `Unsupported` if an LLM paraphrases a review or description, or credits it wrongly."""
    sources = [topic for topic in parsed.topics if topic.name in _SOURCES]
    quotes = {at: ref for at, ref in parsed.references.items() if ref.kind == "quote"}
    for place, quote in quotes.items():
        check(sources, "a quotation from an unknown source")
        nearest = min(sources, key=lambda t: (t.start > place, abs(place - t.start)))
        check(quote.attribute == _SOURCES[nearest.name], "a quotation from another source")
        if opinion := parsed.words["opinion"].search(parsed.text, 0, place):
            summary = _stems(parsed, parsed.text[opinion.end() : place])
            check(not summary, "a quotation that is also summed up")
    if not quotes:
        # Only ratings and counts of reviews can be spoken of with no quotation.
        is_on_ratings = any(topic.name in ("rating", "reviews") for topic in parsed.topics)
        has_speaker = any(topic.name != "reviews" for topic in sources) and not is_on_ratings
        is_reported = parsed.says("speech")
        check(not (is_reported or has_speaker), "reported words with no quotation")
    _check_retelling(parsed)


def _check_retelling(parsed: ParsedSentence) -> None:
    entries = parsed.sheet.entries.values()
    names = " ".join([parsed.sheet.kind or "", *(entry.title for entry in entries)])
    stems = _stems(parsed, parsed.text)
    names += " ".join(f" {parsed.text[t.start : t.end]}" for t in parsed.topics)
    for stem in _stems(parsed, names).keys() & stems.keys():
        del stems[stem]
    shared = [
        (entry.id, stems.keys() & _stems(parsed, fact.text).keys())
        for entry in entries
        for fact in entry.facts.values()
        if fact.source
    ]
    kinds = {ref.kind for ref in parsed.references.values()}
    is_unbacked = kinds <= {"item", "kind"} and not parsed.topics
    for _, words in shared:
        check(len(words) < RETOLD, "a description or a review retold, and not quoted")
        is_feature = any(parsed.words.ends("having", parsed.text[: stems[w]]) for w in words)
        if len(words) >= (1 if is_unbacked or is_feature else LEAST_SHARED):
            subject = parsed.subject(min(stems[word] for word in words))
            owners = {id for id, theirs in shared if len(theirs) >= len(words)}
            check(owners >= set(subject), "another item's description or review")


def _stems(parsed: ParsedSentence, text: str) -> dict[str, int]:
    """Returns the stems of a text's content words, with their positions."""
    words = re.finditer(r"[^\W\d_]{4,}", text)
    kept = (word for word in words if not parsed.words.knows(word[0]))
    return {word[0].casefold().removesuffix("s")[:STEM]: word.start() for word in kept}
