"""Checks that an LLM's sentence quotes descriptions and reviews, and credits the right item."""

import re

from recpilot_jax.reports.grounding.parsing import ParsedSentence
from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import DESCRIPTION, REVIEW

_SOURCES = {"review": REVIEW, "reviews": REVIEW, "description": DESCRIPTION}


def check_quotations(parsed: ParsedSentence) -> None:
    """Raises `Unsupported` if an LLM sums up a review or description, or credits it wrongly."""
    sources = [topic for topic in parsed.topics if topic.name in _SOURCES]
    quotes = {at: ref for at, ref in parsed.references.items() if ref.kind == "quote"}
    for place, quote in quotes.items():
        check(sources, "a quotation from an unknown source")
        nearest = min(sources, key=lambda t: (t.start > place, abs(place - t.start)))
        check(quote.attribute == _SOURCES[nearest.name], "a quotation from another source")
        if opinion := parsed.words["opinion"].search(parsed.text, 0, place):
            between = re.findall(r"[^\W\d_]{4,}", parsed.text[opinion.end() : place])
            summary = [word for word in between if not parsed.words.knows(word)]
            check(not summary, "a quotation that is also summed up")
    if not quotes:
        # Only ratings and counts of reviews can be spoken of with no quotation.
        is_on_ratings = any(topic.name in ("rating", "reviews") for topic in parsed.topics)
        has_speaker = any(topic.name != "reviews" for topic in sources) and not is_on_ratings
        is_reported = parsed.says("speech")
        check(not (is_reported or has_speaker), "reported words with no quotation")
