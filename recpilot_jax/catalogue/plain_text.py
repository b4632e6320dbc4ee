"""Cleans catalogue and review text for display and quotation."""

import html
import re
import unicodedata

SHORTEST_EXCERPT, LONGEST_EXCERPT = 12, 220
_UNPRINTED = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENTITY = re.compile(r"&(?:\w{2,10}|#\d{1,7}|#x[\da-f]{1,6});", re.I)
_BLOCKS = re.compile(
    r"<(script|style)\b.*?</\1>|</?(?:p|br|li|ul|div|h\d|tr)\b[^<>]*>", re.I | re.S
)
_BETWEEN_ENTRIES = re.compile(r"""^\[['"]?|['"]?\]$|['"], ?['"]|\\n|\n""")


def printable(text: str) -> str:
    """Returns text as one line, without control characters or bidirectional overrides."""
    return " ".join(_UNPRINTED.sub(" ", text).split())


def readable(text: str) -> str:
    """Returns printable text with its HTML entities, such as `&amp;`, as their characters."""
    return printable(_ENTITY.sub(lambda found: html.unescape(found[0]), text))


def isolated(text: str) -> str:
    """Wraps right-to-left text in Unicode isolates, so that it cannot reorder its sentence."""
    is_right_to_left = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)
    return f"\u2068{text}\u2069" if is_right_to_left else text


def excerpts(text: str) -> list[str]:
    """Splits a text, or a list of texts, into whole sentences that are short enough to quote."""
    entries = _BETWEEN_ENTRIES.split(_BLOCKS.sub("\n", text[:20_000]))
    plain = (readable(re.sub(r"</?[A-Za-z][^<>]*>|\\(?=['\"])", "", entry)) for entry in entries)
    sentences = (own for entry in plain for own in re.split(r"(?<=[^\WA-Z][.!?]) (?![a-z])", entry))
    fitting = (own for own in sentences if SHORTEST_EXCERPT <= len(own) <= LONGEST_EXCERPT)
    return list(dict.fromkeys(fitting))
