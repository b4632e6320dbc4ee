"""Checks an answer against the catalogue, as reports are checked, and against the rows found.

A report may use only plain words. An answer speaks of reviews and of sums, so it may use any, but
its figures and names must be in a row, and nothing in it may contradict the catalogue.
"""

import calendar
import re
from collections.abc import Iterable, Iterator, Sequence

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.reports import builtin
from recpilot_jax.reports.case import case_of_items
from recpilot_jax.reports.grounding import Grounding, Verdict, joined
from recpilot_jax.reports.terms import AGAINST, PRONOUNS, TURNS, Lexicon, Names, Term
from recpilot_jax.research.figures import MONTHS, Figures
from recpilot_jax.research.tree import Cells, ResearchStep, rows_of

_ORDINARY = ("I I'm I'd USD EUR GBP SQL", *MONTHS, *calendar.day_name)
_STARTERS = {"here", "none", "nothing", "nobody", "neither", "either", "each", "everyone"}
_VERBS = {"is", "has", "costs", "uses"}
_JOINS = {",", ";", "and", "but", *TURNS}


class Checker:
    """Checks the sentences of one answer, which picks the items in `picks`.

    A pick is compared with the items in `among`, or else with all the items of its kind that the
    steps found.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        steps: Sequence[ResearchStep],
        question: str,
        picks: Sequence[str],
        among: Sequence[str] = (),
    ) -> None:
        labelled = rows_of(steps)
        rows = _with_items(labelled.values(), catalogue)
        items = catalogue.items([*picks, *among, *(row.get("item", "") for row in rows)])
        alike = [item.id for item in items if item.kind == items[0].kind]
        self._case = case = case_of_items([*picks, *(among or alike)], catalogue)
        self._pick = 0 if picks and case.rivals else None
        self._lexicon = Lexicon(case, _names(items, case.rivals))
        self._grounding = Grounding(case, builtin.ratings(case))
        counts = {len(among), len(case.rivals), *(len(step.rows) for step in steps)} - {0}
        self._figures = Figures(catalogue, rows, question, counts)
        listed = (text for i in items for text in (i.id, i.title, *map(str, i.values.items())))
        cells = (text for row in rows for cell in row.items() for text in cell)
        self._words = _words([question, *labelled, *listed, *cells, *_ORDINARY])

    def judge(self, text: str) -> list[Verdict]:
        """Returns a verdict on each sentence of a text."""
        verdicts: list[Verdict] = []
        subject = None if self._pick is None else Term("item", "", self._pick)
        for sentence in self._lexicon.sentences(text):
            fault, shown = self._fault(sentence, subject), joined(sentence)
            is_repeat = any(shown == earlier.sentence for earlier in verdicts)
            verdicts.append(Verdict(shown, "a repeat" if is_repeat else fault))
            subject = next(filter(self._ids, sentence), subject)
        return verdicts

    def _fault(self, sentence: list[Term], subject: Term | None) -> str | None:
        rival = subject.meaning if subject and subject.kind == "item" else None
        checked = self._grounding.claims(sentence, rival)
        for place, items in enumerate(self._spoken_of(sentence, subject)):
            term = sentence[place]
            if term.kind == "figure" and not self._figures.gives(sentence, place, items):
                return f"a figure that no row gives: {term.text}"
            if fault := checked.get(place):
                return fault
            if _is_name(sentence, place) and not _words([term.text]) <= self._words:
                return f"a word that no row has: {term.text:.30}"
        return None

    def _spoken_of(self, sentence: list[Term], subject: Term | None) -> Iterator[set[str]]:
        """Yields, for each term, the ids of the items that the sentence is then speaking of.

        These are the items last named. "A and B" count together, as do "A … than B".
        """
        first = next(filter(self._ids, sentence), None)
        items, is_over, last = self._ids(first), True, -3
        for place, term in enumerate(sentence):
            word = term.text.lower()
            if named := self._ids(subject if word in PRONOUNS else term):
                items, is_over, last = named if is_over else items | named, False, place
                subject = term if term is first else subject
            is_joined = word in _JOINS and place > last + 1
            is_over = word not in AGAINST and (is_over or is_joined or term.kind == "figure")
            yield self._named_after(sentence[place + 1 : place + 5]) or items

    def _named_after(self, terms: Sequence[Term]) -> set[str]:
        """Returns the item that is named just after a figure, as in "110 kWh for the B"."""
        rest = [term for term in terms if term.kind != "attribute" and term.text != "the"]
        return self._ids(rest[1]) if rest[1:] and rest[0].text == "for" else set()

    def _ids(self, term: Term | None) -> set[str]:
        if term and term.kind == "item":
            return {self._case.rivals[term.meaning].id}
        return set(term.meaning) if term and term.kind == "bystander" else set()


def _with_items(rows: Iterable[Cells], catalogue: Catalogue) -> list[Cells]:
    """Adds the item's id to rows that have only its title, since a query may select no id."""
    found = list(rows)
    titles = {row["title"] for row in found if "title" in row and "item" not in row}
    ids: dict[str | None, list[str]] = {}
    for id, fields in catalogue.fields.items():
        if fields["title"] in titles:
            ids.setdefault(fields["title"], []).append(id)
    named = ({"item": id} | row for row in found for id in ids.get(row.get("title"), []))
    return [*named, *(row for row in found if row.get("title") not in ids)]


def _names(items: Sequence[Item], rivals: Sequence[Item]) -> Names:
    """Returns further names for the items: their ids, and any kind to which no rival belongs."""
    names: Names = {}
    places, kinds = {item.id: place for place, item in enumerate(rivals)}, {r.kind for r in rivals}
    for item in reversed(items):
        is_no_figure = bool(re.match(r"0\d|.*\D\d|\d{6}", item.id))
        said = [f"item {item.id}".lower(), item.title, *[item.id] * is_no_figure]
        if item.id in places:
            names |= dict.fromkeys(said, ("item", places[item.id]))
            continue
        names |= dict.fromkeys(said, ("bystander", [item.id]))
        if item.kind and item.kind not in kinds:
            names[item.kind] = "bystander", [other.id for other in items if other.kind == item.kind]
    return names


def _is_name(sentence: Sequence[Term], place: int) -> bool:
    """Returns whether a term looks like a proper name or a model number."""
    if sentence[place].kind not in ("other", "degree"):
        return False
    text, after = sentence[place].text, [term.text for term in sentence[place + 1 : place + 2]]
    is_subject = bool(_VERBS.intersection(after)) and text.lower() not in _STARTERS
    is_capitalised = text[0].isupper() and (place > 0 or is_subject)
    return is_capitalised or text[1:] != text[1:].lower() or bool(re.search(r"\d", text))


def _words(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"'s\b", "", " ".join(texts).casefold())))
