"""Checks that two sources, such as a log and a model, use the same ids for users or items."""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import NamedTuple

from recpilot_jax.errors import RecPilotError

MOST_RESPELT, LEAST_KNOWN = 0.05, 0.1
"""Two sources' ids match if at most 5% of rows misspell an id, and over 10% have a known id."""
FEW_IDS = 10
"""With fewer ids or histories than this, it is no error if all of them are unknown."""
MERGE_THEM = ", or give --merge_ids to match them"
_PLAIN = re.compile(r"[1-9]\d*|[A-Za-z][!-~]*", re.ASCII)
_GUARDED = re.compile(r"""^(?:'|=")(.*?)"?$""")
_NUMBER = re.compile(r"([1-9]\d{0,2}(?:[,.']\d{3})+)|0*(\d+?)(?:[.,]00?)?")


def spelling_key(id: str) -> str:
    """Normalises an id's case, invisible characters and number format, so 007 and 7.0 give 7."""
    if _PLAIN.fullmatch(id):
        return id.lower()
    seen = (x for x in unicodedata.normalize("NFKC", id) if unicodedata.category(x)[0] not in "ZC")
    bare = _GUARDED.sub(r"\1", "".join(seen).lower())
    number = _NUMBER.fullmatch(bare)
    return re.sub(r"\D", "", number[1] or number[2]) if number else bare


class Unknown(NamedTuple):
    """The user or item ids that are missing from a set of known ids, and how many rows use them."""

    ids: list[str]
    rows: int
    respelt: dict[str, str]
    """Maps each unknown id that is another spelling of a known id to that known id."""

    @property
    def examples(self) -> str:
        """The first few unknown ids for a message, with a hint if one seems misspelt."""
        hints = (f"; {id!r:.80} may mean {meant!r:.80}" for id, meant in self.respelt.items())
        return ", ".join(f"{id!r:.80}" for id in self.ids[:3]) + next(hints, "")


class KnownIds:
    """A set of ids to check others against. Errors name its `owner`, such as `the model`."""

    def __init__(self, ids: Collection[str], owner: str, kind: str = "item") -> None:
        self._ids, self._owner, self._kind = ids, owner, kind

    def unknown(self, rows: Mapping[str, int]) -> Unknown:
        """Finds unknown ids in `rows` (id -> row count). Two spellings in it count as two ids."""
        ids = [id for id in rows if id not in self._ids]
        meant = ((id, self._by_spelling.get(spelling_key(id))) for id in ids)
        respelt = {id: own for id, own in meant if own is not None and own not in rows}
        return Unknown(ids, sum(rows[id] for id in ids), respelt)

    def check(
        self,
        rows: Mapping[str, int],
        source: str,
        *,
        least_known: float | None = LEAST_KNOWN,
        most_respelt: float = MOST_RESPELT,
        remedy: str = "",
    ) -> Unknown:
        """Returns the unknown ids in `rows`, or raises an error naming `source` if too many are.

        `rows` maps each id to its number of rows. More than the share `least_known` of the rows
        must have known ids, unless it is None, and at most the share `most_respelt` may have
        another spelling of a known id. `remedy` is appended to the error about spelling.
        """
        found, total = self.unknown(rows), sum(rows.values())
        if sum(map(rows.__getitem__, found.respelt)) > most_respelt * total:
            theirs, ours = next(iter(found.respelt.items()))
            raise RecPilotError(
                f"In {source}, {len(found.respelt):,} {self._kind} id(s) are spelt otherwise than "
                f"in {self._owner}, which has no {theirs!r:.80}, but has {ours!r:.80}. "
                f"Leading zeros and case count: read and save ids as text{remedy}."
            )
        if rows and least_known is not None and total - found.rows <= least_known * total:
            known = len(rows) - len(found.ids)
            raise RecPilotError(
                f"The {self._kind} ids do not match: {self._owner} has "
                f"{f'only {known:,}' if known else 'none'} of the {len(rows):,} in {source}, such "
                f"as {found.ids[0]!r:.80}. A known id is {next(iter(self._ids), '')!r:.80}."
            )
        return found

    @functools.cached_property
    def _by_spelling(self) -> dict[str, str]:
        return {spelling_key(id): id for id in self._ids}
