"""The grounding check, which keeps only those sentences of an LLM that the catalogue supports.

A sentence must be made of plain words and the case's own names. Each figure, value and comparison
in it is then checked for the item of which it speaks. Whatever cannot be checked is refused.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recpilot_jax.catalogue.attributes import CURRENCIES, Attribute
from recpilot_jax.reports import terms
from recpilot_jax.reports.case import Case, Ratings
from recpilot_jax.reports.terms import Degree, Lexicon, Term

SHORTEST = 4
"""The fewest terms that a sentence may have, its full stop included."""
_CLAUSE_ENDS = {",", ":", "and", "but", "with", "which", "or", "plus", "well"}
_BEFORE_A_FEATURE = {"a", "an", "the", "have", "include"}
# Where these verbs may stand in a preference. Anywhere else they would state a fact.
_VERB_ONLY_AFTER = {"are": {"you"}, "have": {"you", "to"}, "is": {"that"}, "has": {"that"}}
_CLAIMS = {"figure", "grade", "choice", "degree", "attribute"}
_QUALIFIERS = {"second", "third", "next", "run", "running", "time", "term", "long-term"}


class Verdict(NamedTuple):
    """The result of checking one sentence."""

    sentence: str
    fault: str | None
    """The reason why the sentence is dropped, or None if it is kept."""


class _Unsupported(Exception):
    """A claim cannot be verified against the catalogue."""


class _Wrong(_Unsupported):
    """The catalogue contradicts a claim."""


def _check(holds: object, fault: str, kind: type[_Unsupported] = _Unsupported) -> None:
    if not holds:
        raise kind(fault)


class Grounding:
    """Checks an LLM's text against the items and attributes of one case."""

    def __init__(self, case: Case, ratings: Mapping[str, Ratings]) -> None:
        self._case, self._ratings, self._lexicon = case, ratings, Lexicon(case)

    def judge(self, text: str, pick: int | None = None) -> list[Verdict]:
        """Returns a verdict on each sentence of a text.

        `pick` is the index of the rival that the text is shown under. If it is None, the text must
        be about the shopper's preferences.
        """
        verdicts: list[Verdict] = []
        subject = pick
        for sentence in self._lexicon.sentences(text):
            try:
                next_subject = self._check_sentence(sentence, subject, pick)
                shown = self._shown(sentence)
                _check(all(shown != earlier.sentence for earlier in verdicts), "a repeat")
            except _Unsupported as fault:
                verdicts.append(Verdict(joined(sentence), str(fault)))
            else:
                verdicts.append(Verdict(shown, None))
                subject = next_subject
        return verdicts

    def claims(self, sentence: list[Term], subject: int | None) -> dict[int, str | None]:
        """Checks the claims that it can parse in a sentence with any vocabulary.

        Returns each such claim's position in the sentence, with its fault or None.
        """
        found: dict[int, str | None] = {}
        for start, stop in _spans(sentence, terms.TURNS | {";"}):
            claims = _Claims(self._case, self._ratings, list(sentence), range(start, stop), None)
            if any(term.kind == "bystander" for term in sentence[start:stop]):
                break
            with contextlib.suppress(_Unsupported):
                subject = claims.subject(subject)
                found |= {start + place: fault for place, fault in claims.readable(subject)}
        return found

    def _check_sentence(
        self, sentence: list[Term], subject: int | None, pick: int | None
    ) -> int | None:
        """Raises for an unsupported sentence. Returns the rival that a following "it" means."""
        words = terms.OF_PREFERENCES if pick is None else terms.OF_ITEMS
        for term in sentence:
            is_known = term.meaning in words if term.kind == "word" else term.kind != "other"
            _check(is_known, f"an unknown word: {term.text:.30}")
        _check(sentence[-1].text in (".", "!") and len(sentence) >= SHORTEST, "no whole sentence")
        if pick is None:
            _check_preference(sentence)
            return None
        for start, stop in _spans(sentence, terms.TURNS | {";"}):
            claims = _Claims(self._case, self._ratings, sentence, range(start, stop), pick)
            subject = claims.check(subject)
        return subject

    def _shown(self, sentence: list[Term]) -> str:
        """Returns a sentence as the report shows it, with each rival under its full title."""
        titles = [item.title for item in self._case.rivals]
        shown = [t._replace(text=titles[t.meaning]) if t.kind == "item" else t for t in sentence]
        text = joined(shown)
        return text if sentence[0].kind == "item" else text[:1].upper() + text[1:]


def _check_preference(sentence: Sequence[Term]) -> None:
    """Checks a sentence on the shopper's preferences, which may state no item, figure or fact."""
    words = {term.meaning for term in sentence if term.kind == "word"}
    _check(words & terms.SHOPPER, "not about the shopper")
    kinds = {term.kind for term in sentence}
    _check(not kinds & {"figure", "grade"}, "a figure for no item")
    _check("item" not in kinds, "an item, in a preference")
    for before, word in itertools.pairwise(["", *(term.text.lower() for term in sentence)]):
        _check(before in _VERB_ONLY_AFTER.get(word, {before}), "a statement, in a preference")


class _Claims:
    """Checks one part of a sentence, which speaks of one item and may compare it with another."""

    def __init__(
        self,
        case: Case,
        ratings: Mapping[str, Ratings],
        sentence: list[Term],
        span: range,
        pick: int | None,
    ) -> None:
        self._case, self._ratings, self._pick = case, ratings, pick
        self._sentence, self._start = sentence, span.start
        self._terms = sentence[span.start : span.stop]
        self._clauses = [range(*ends) for ends in _spans(self._terms, _CLAUSE_ENDS)]
        self._against = next(iter(self._places(terms.AGAINST)), len(self._terms))

    def subject(self, subject: int | None) -> int:
        """Returns the rival that this part speaks of, given the subject of the part before."""
        named = [(place, t.meaning) for place, t in enumerate(self._terms) if t.kind == "item"]
        before = [(place, rival) for place, rival in named if place < self._against]
        others = [rival for place, rival in named if place > self._against]
        _check(len({rival for _, rival in before}) < 2 and len(others) < 2, "too many items")
        if before and before[0][1] != subject:
            pronouns = self._places(terms.PRONOUNS)
            _check(all(place > before[0][0] for place in pronouns), "two items as one subject")
            subject = before[0][1]
        _check(subject is not None, "a claim about no named item")
        assert subject is not None
        self._other = others[0] if others else None
        return subject

    def readable(self, subject: int) -> Iterator[tuple[int, str | None]]:
        """Yields the position and fault of each claim that is either confirmed or contradicted."""
        for place, term in enumerate(self._terms):
            if term.kind in _CLAIMS - {"figure"} and self._is_plain(place, term):
                try:
                    self._check_term(place, term, subject)
                    yield place, None
                except _Wrong as fault:
                    yield place, str(fault)
                except _Unsupported:
                    pass

    def _is_plain(self, place: int, term: Term) -> bool:
        """Returns whether a term is a direct claim, unlike "the brand that you bought"."""
        words = {self._terms[index].meaning for index in self._clause(place) if self._word(index)}
        if term.kind == "degree":
            compares = term.meaning.level or self._is_adverb(place - 1)
            return compares and not (words & terms.NEGATIONS or self._is_qualified(place))
        if term.kind == "grade":
            return any(attribute.scale == "grade" for attribute in self._attributes_near(place))
        return not words & terms.SHOPPER

    def _is_qualified(self, place: int) -> bool:
        """Returns whether other words narrow a comparison, so that it cannot be checked.

        Examples are "cheapest fridge to run", "second cheapest" and "cheapest with an ice maker".
        """
        end, degree = self._clause(place).stop, self._terms[place].meaning
        rest = self._terms[place + 1 : end + 1]
        return bool(
            (self._against < len(self._terms) and self._other is None)
            or any(term.kind == "other" or term.meaning in ("to", "with") for term in rest)
            or _QUALIFIERS.intersection(term.text.lower() for term in self._terms[:end])
            # To use the least energy is to have the highest grade.
            or (
                not (degree.of_merit or degree.topic)
                and any(attribute.scale == "grade" for attribute in self._attributes_near(place))
            )
        )

    def check(self, subject: int | None) -> int | None:
        """Raises unless every claim holds. Returns the rival that a following "it" means."""
        subject = self.subject(subject)
        is_fact = any(t.kind in _CLAIMS for t in self._terms) and not self._places(terms.SHOPPER)
        _check(subject == self._pick or is_fact, "advice for another item")
        for place, term in enumerate(self._terms):
            self._check_term(place, term, subject)
        # After a comparison, "it" could mean either item.
        return subject if self._other is None else None

    def _check_term(self, place: int, term: Term, subject: int) -> None:
        if term.kind in _CLAIMS - {"attribute"} and place > self._against:
            _check(self._other is not None and term.kind != "degree", "a comparison with no item")
            _check(place in self._clause(self._against), "a claim about either of two items")
            subject = subject if self._other is None else self._other
        values = self._case.rivals[subject].values
        if term.kind == "figure":
            self._check_figure(place, term, subject)
        elif term.kind == "grade":
            graded = [a for a in self._case.attributes if a.scale == "grade"]
            spoken = [a for a in self._attributes_near(place) if a in graded] or graded
            has = [a.name in values and values[a.name].text == term.text for a in spoken]
            _check(has and all(has), f"a wrong grade: {term.text}", _Wrong)
        elif term.kind == "choice":
            own = {choice.lower() for value in values.values() for choice in value.choices}
            _check(term.meaning.lower() in own, f"another item's value: {term.text}", _Wrong)
        elif term.kind == "degree":
            self._check_degree(place, term, subject)
        elif term.kind == "attribute":
            self._check_feature(place, term.meaning, subject)
        elif term.kind == "word":
            self._check_word(place, term.meaning)

    def _check_word(self, place: int, word: str) -> None:
        clause = [self._terms[index] for index in self._clause(place)]
        if word in terms.NEGATIONS:
            claims = [term for term in clause if term.kind in _CLAIMS]
            is_feature = [t.kind == "attribute" and t.meaning[0].scale == "yes_no" for t in claims]
            denied = (t for t in self._terms[place + 1 :] if t.meaning not in _BEFORE_A_FEATURE)
            _check(is_feature == [True] and next(denied, None) == claims[0], "a denial")
        elif word in terms.EVERYONE:
            earlier = [t for t in self._terms[:place] if t.meaning not in {"the", *terms.EVERYONE}]
            is_compared = any(term.kind == "degree" for term in earlier)
            links = {"as", "of", "among", "to", *terms.AGAINST}
            _check(is_compared and earlier[-1].meaning in links, "a claim about several items")
        elif word == "a":
            _check(self._kind(place - 1) != "attribute", "a grade in lower case")
        elif word == "only":
            _check(self._kind(place + 1) == "figure", "a claim to be the only one")
        elif word == "one" and self._kind(place + 1) == "attribute":
            _check(False, "a figure in words")

    def _check_feature(self, place: int, attributes: Sequence[Attribute], subject: int) -> None:
        words = {self._terms[index].meaning for index in self._clause(place)}
        for attribute in attributes:
            if attribute.scale == "yes_no":
                _check(place < self._against, "a claim about either of two items")
                has = self._case.numbers[attribute.name][subject]
                _check(
                    has == (not words & terms.NEGATIONS),
                    f"a wrong feature: {attribute.label}",
                    _Wrong,
                )

    def _check_figure(self, place: int, term: Term, subject: int) -> None:
        prices = [attribute for attribute in self._case.attributes if attribute.is_price]
        spoken = self._attributes_near(place, is_figure=True) or prices
        if is_money := term.text[0] in CURRENCIES:
            spoken = [attribute for attribute in spoken if attribute.is_price] or prices
        numbers = self._case.numbers
        true = [
            a for a in spoken if a.scale == "number" and numbers[a.name][subject] == term.meaning
        ]
        _check(true and self._word(place + 1) != "item", f"a wrong figure: {term.text}")
        is_gap = self._kind(place + 1) == "degree" or (
            self._kind(place + 1) == "attribute" and self._kind(place + 2) == "degree"
        )
        _check(not is_gap and self._word(place - 1) != "by", f"a difference: {term.text}")
        if is_money:  # Show the price as the catalogue writes it, with or without a currency.
            shown = self._case.rivals[subject].values[true[0].name].text
            self._sentence[self._start + place] = term._replace(text=shown)

    def _check_degree(self, place: int, term: Term, subject: int) -> None:
        degree: Degree = term.meaning
        if self._is_adverb(place):
            return
        if self._is_adverb(place - 1):
            adverb = self._terms[place - 1].meaning
            degree = degree._replace(level=adverb.level, sign=degree.sign * adverb.sign)
        if self._word(place - 1) == "as":  # "As cheap as any" is a superlative with ties.
            degree = degree._replace(level=2)
        if self._against < len(self._terms) and self._other is None and degree.level == 1:
            degree = degree._replace(level=3)  # "Cheaper than the rest" allows no tie.
        spoken = self._spoken_of(place, degree)
        if not spoken:
            is_praise = degree.of_merit and degree.sign > 0 and not degree.topic
            _check(is_praise and subject == self._pick, f"an unsupported word: {term.text}")
        for attribute in spoken:
            _check(
                self._holds(degree, attribute, subject), f"a wrong comparison: {term.text}", _Wrong
            )

    def _spoken_of(self, place: int, degree: Degree) -> list[Attribute]:
        """Returns the attributes that a degree word, such as "cheapest" or "most", refers to."""
        if self._word(place + 1) == "value":
            prices = [attribute for attribute in self._case.attributes if attribute.is_price]
            _check(prices, "a bargain with no price")
            return prices
        near = self._attributes_near(place)
        topical = [a for a in self._case.attributes if degree.topic & set(a.words)]
        if degree.topic and not (near and self._kind(place + 1) == "attribute"):
            return [attribute for attribute in near if attribute in topical] or topical
        if not near:  # As in "if noise matters, it is the best".
            named = [term.meaning for term in self._terms[:place] if term.kind == "attribute"]
            return list(named[-1]) if named else []
        # "The most litres and doors" speaks of both.
        for clause in self._clauses[self._clauses.index(self._clause(place)) + 1 :]:
            claims = [self._terms[index] for index in clause if self._kind(index) in _CLAIMS]
            if any(term.kind == "degree" for term in claims):
                break
            if all(term.kind == "attribute" for term in claims):
                near += [a for term in claims for a in term.meaning if a.scale != "yes_no"]
        return near

    def _holds(self, degree: Degree, attribute: Attribute, subject: int) -> bool:
        """Returns whether the subject's value of an attribute justifies a degree word."""
        if attribute.scale == "choice":
            amounts = self._ratings[attribute.name] if degree.of_merit else np.nan
        elif degree.of_merit:
            amounts = self._case.merit(attribute)
        else:
            amounts = self._case.numbers[attribute.name]
        signed = degree.sign * np.broadcast_to(amounts, len(self._case.rivals))
        own, rest = signed[subject], np.delete(signed, subject)
        if degree.level == 1 and self._other is not None:
            return bool(own > signed[self._other])
        rest = rest[~np.isnan(rest)]
        if not rest.size or np.isnan(own) or self._case.has_unread(attribute):
            return False
        return bool(own >= rest.max() if degree.level == 2 else own > _bar(rest, degree.level))

    def _attributes_near(self, place: int, is_figure: bool = False) -> list[Attribute]:
        """Returns the attributes named next in the clause, or else last named before a term."""
        clause = self._clause(place)
        after = range(place + 1, min(place + 2, clause.stop) if is_figure else clause.stop)
        before = range(place - 1, -1 if is_figure else clause.start - 1, -1)
        for index in itertools.chain(after, before):
            if self._kind(index) == "attribute":
                return list(self._terms[index].meaning)
        return []

    def _is_adverb(self, place: int) -> bool:
        is_degree = self._kind(place) == self._kind(place + 1) == "degree"
        return is_degree and self._terms[place].text.lower() in ("more", "most", "less", "least")

    def _kind(self, place: int) -> str | None:
        return self._terms[place].kind if 0 <= place < len(self._terms) else None

    def _word(self, place: int) -> str | None:
        return self._terms[place].meaning if self._kind(place) == "word" else None

    def _clause(self, place: int) -> range:
        return next(clause for clause in self._clauses if place in clause)

    def _places(self, words: frozenset[str]) -> list[int]:
        return [i for i, t in enumerate(self._terms) if t.kind == "word" and t.meaning in words]


def _bar(rest: Ratings, level: int) -> float:
    """Returns the value to exceed: the others' best for "than all the rest", or else their mean."""
    return rest.max() if level == 3 else rest.mean()


def _spans(sentence: Sequence[Term], starters: frozenset[str] | set[str]) -> list[tuple[int, int]]:
    """Splits a sentence before each of the given words, into (start, stop) positions."""
    starts = [
        i for i, t in enumerate(sentence) if t.kind in ("word", "mark") and t.meaning in starters
    ]
    return list(itertools.pairwise(sorted({0, *starts, len(sentence)})))


def joined(sentence: Sequence[Term]) -> str:
    return re.sub(r"^ ", "", "".join(term.space + term.text for term in sentence))
