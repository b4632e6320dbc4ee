"""Counts unsupported items and figures in any text. It shares no code with the grounding check.

It is lenient, so that free prose is judged fairly: it reads titles and numbers, and no other word.
"""

import re
from collections.abc import Collection

from recpilot_jax.data.reading.catalogue import Fields

_NUMBER = re.compile(r"\d(?:[.,]?\d)*")
_LIST_MARK = re.compile(r"^\W*\d+[.)]\s|\b(?:Item|Step) \d+", re.MULTILINE)


def unsupported(text: str, fields: Fields, shown: Collection[str], about: str | None) -> list[str]:
    """Lists the titles and numbers in a text that the catalogue does not support.

    `shown` holds the items that the writer was given, and `about` is the item under which the text
    stands, if any.
    """
    rows = [fields[item] for item in sorted(shown, key=lambda i: -len(_title(fields[i], i)))]
    marked = _LIST_MARK.sub(" ", text)
    for number, row in enumerate(rows):
        # A private-use character replaces the title, so that its digits are not read as figures.
        if row["title"]:
            marked = marked.replace(row["title"], chr(0xE000 + number))
    titles = {row["title"] for row in fields.values() if row["title"] and " " in row["title"]}
    found = sorted(title for title in titles if title in marked)
    subjects = [fields[about]] if about else rows
    for sentence in re.split(r"(?<=[.!?])\s+|\n{2,}", marked):
        named = [row for number, row in enumerate(rows) if chr(0xE000 + number) in sentence]
        allowed = [*named, *subjects] if about or not named else named
        subjects = subjects if about else named or subjects
        true = {n for row in allowed for value in row.values() for n in _numbers(value or "")}
        found += [f"{number:g}" for number in _numbers(sentence) if number not in true]
    return found


def _title(row: dict[str, str | None], item: str) -> str:
    return row["title"] or item


def _numbers(text: str) -> list[float]:
    digits = (number.replace(",", "") for number in _NUMBER.findall(text))
    return [float(number) for number in digits if number.count(".") < 2]
