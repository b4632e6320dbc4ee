"""Ranks the rivals from aspects and ratings, and finds the picks that lead them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports import builtin, phrases, reasons, scoring
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.language import capital
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.past import Taste
from recpilot_jax.reports.scoring import POLICY, Aspect, Rubric, Scores, aspect_scores

MOST_STRENGTHS = 3


class Leader(NamedTuple):
    """A rival that the report recommends, overall or in one aspect."""

    rival: int
    title: str
    """The heading of its aspect, or nothing for the top pick."""
    grounds: list[str]
    """Sentences from the history and the ranking, which are always shown."""
    strengths: list[str]
    """Sentences on its attributes, which an LLM's may replace."""


class Decision:
    """The rivals' ranking in each aspect and overall. `leaders` starts with the top pick."""

    def __init__(
        self,
        case: Case,
        rubric: Rubric,
        aspects: Sequence[Aspect],
        ratings: Mapping[str, Scores],
        experiences: Sequence[Experience],
    ) -> None:
        self.case, self.rubric, self.ratings = case, rubric, ratings
        self._experiences = experiences
        self.aspects = [aspect for aspect in aspects if self._has_a_leader(aspect)]
        self.scores = [aspect_scores(aspect, rubric, ratings) for aspect in self.aspects]
        by_policy = aspect_scores((POLICY,), rubric, ratings)
        self.overall = scoring.overall_scores([by_policy, *self.scores])
        self.top = int(scoring.ranked(self.overall)[0])
        counted = {name: ratings[name] for aspect in self.aspects for name in aspect}
        self.experiences = [known for known in experiences if known.attribute in counted]
        self.orders = list(map(self._order, self.aspects, self.scores))
        led = [a for a in case.ordered if phrases.stands_out(case, self.top, a)]
        led = sorted(led, key=lambda attribute: attribute.name not in counted)[:MOST_STRENGTHS]
        grounds = reasons.why_top(case, self.top, counted, experiences)
        top = Leader(self.top, "", grounds, phrases.strong_points(case, self.top, led))
        self.leaders = [top, *map(self._leader, self.aspects, (own[0] for own in self.orders))]

    def _order(self, aspect: Aspect, scores: Scores) -> list[int]:
        """Ranks by an aspect's scores. Of equals, one that another beats outright comes last.

        In a matter of taste, the top pick leads its equals in any case.
        """
        is_taste = all(self.case.attribute(name).scale == "choice" for name in aspect)
        scores, everyone = scores.round(9), range(len(scores))

        def place(rival: int) -> tuple[float, bool, bool]:
            equals = (other for other in everyone if scores[other] == scores[rival])
            is_beaten = any(phrases.dominates(self.case, other, rival) for other in equals)
            is_top = rival == self.top
            return -scores[rival], is_beaten and not (is_taste and is_top), not is_top

        return sorted(everyone, key=place)

    def _has_a_leader(self, aspect: Aspect) -> bool:
        """Returns whether an aspect sets some rivals apart, and only by tastes that are known."""
        scores = aspect_scores(aspect, self.rubric, self.ratings).round(9)
        best = np.flatnonzero(scores == scores.max())
        unordered = [name for name in aspect if self.case.attribute(name).scale == "choice"]
        is_known = all(self._taste(int(rival), name) for rival in best for name in unordered)
        return len(best) < len(scores) and is_known

    def _taste(self, rival: int, name: str) -> Taste | None:
        tastes = builtin.tastes(self.case, name, self._experiences)
        return builtin.taste_met(self.case.rivals[rival], name, tastes)

    def _leader(self, aspect: Aspect, rival: int) -> Leader:
        case, attributes = self.case, list(map(self.case.attribute, aspect))
        tastes = {name: taste for name in aspect if (taste := self._taste(rival, name))}
        grounds = [reasons.of_taste(case, case.rivals[rival], *pair) for pair in tastes.items()]
        ordered = [attribute for attribute in attributes if attribute.scale != "choice"]
        title = capital(self._title(attributes, tastes))
        return Leader(rival, title, grounds, phrases.strong_points(case, rival, ordered))

    def _title(self, attributes: Sequence[Attribute], tastes: Mapping[str, Taste]) -> str:
        language, first = self.case.language, attributes[0]
        if attributes[1:]:  # What is best in two attributes together may be best in neither.
            return language.listed(list(map(language.label, attributes)))
        if taste := tastes.get(first.name):
            return language.say("value.pair", label=language.label(first), value=taste.value)
        return phrases.phrase(language, first, "title")
