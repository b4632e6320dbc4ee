"""Ranks a report's items overall and by each criterion (aspect), such as price, to find winners."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports import builtin, phrases, reasons, scoring
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.history import Preference
from recpilot_jax.reports.language import capital
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import POLICY, Aspect, Rubric, Scores, aspect_scores

MOST_STRENGTHS, MOST_DROPPED = 3, 4


class Winner(NamedTuple):
    """A compared item that the report recommends, overall or in one aspect such as price."""

    place: int
    """The winning item's index in the list of items that the report compares."""
    title: str
    """The heading of the criterion, such as price, that the item wins, or "" for the top pick."""
    why: list[str]
    """Sentences on why the item is recommended, from the history and the ranking. Always shown."""
    strengths: list[str]
    """Template sentences on the item's attribute values, which an LLM's text may replace."""


class Decision:
    """Ranks a report's items overall and by criteria like price. `winners[0]` is the top pick."""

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
        self.chosen = {known.chosen for known in experiences}
        self._passed_over = {known.passed_over for known in experiences} - self.chosen
        self.aspects = [aspect for aspect in aspects if self._has_a_winner(aspect)]
        self.scores = [aspect_scores(aspect, rubric, ratings) for aspect in self.aspects]
        by_policy = aspect_scores((POLICY,), rubric, ratings)
        self.overall = scoring.overall_scores([by_policy, *self.scores])
        self.top = self._pick()
        counted = {name: ratings[name] for aspect in self.aspects for name in aspect}
        self.experiences = [known for known in experiences if known.attribute in counted]
        self.orders = list(map(self._order, self.aspects, self.scores))
        led = [a for a in case.ordered if phrases.stands_out(case, self.top, a)]
        led = sorted(led, key=lambda attribute: attribute.name not in counted)[:MOST_STRENGTHS]
        why = reasons.why_top(case, self.top, counted, experiences)
        top = Winner(self.top, "", why, [] if case.situation == "regular" else self._merits(led))
        self.winners = [top, *map(self._winner, self.aspects, (order[0] for order in self.orders))]
        self.dropped = self._dropped(counted)
        """Why each other item that was weighed lost to the top pick, by its index."""

    def _pick(self) -> int:
        """Returns the best-scoring item that heeds the shopper's feedback, and can be defended."""
        case, ranked = self.case, scoring.ranked(self.overall).tolist()
        places = {item.id: place for place, item in enumerate(case.compared)}
        for known in reversed(self._experiences):  # The newest lesson has the last word.
            if (lost := places.get(known.passed_over or "")) is not None:
                won = places.get(known.chosen or "")
                if won is not None and ranked.index(won) > ranked.index(lost):
                    ranked.remove(won)
                    ranked.insert(ranked.index(lost), won)
                ranked.append(ranked.pop(ranked.index(lost)))
        while reasons.despite(case, ranked[0], self._experiences) is None:
            better = next(x for x in ranked if phrases.beats_outright(case, x, ranked[0]))
            ranked = [better, *(x for x in ranked[1:] if x != better)]
        return int(ranked[0])

    def _merits(self, led: Sequence[Attribute]) -> list[str]:
        """Words the top pick's merits in its attributes, or else quotes its description."""
        case, top = self.case, self.top
        if merits := phrases.strong_points(case, top, led) or phrases.merits(case, top):
            return merits
        language, item = case.language, case.compared[top]
        texts = case.catalogue.description(item.id)[:1]
        return [language.say("sentence.described", text=text) for text in texts]

    def _dropped(self, ratings: Mapping[str, Scores]) -> dict[int, str]:
        """Explains the loss of items that the shopper, or a simulated session, looked at."""
        case, found = self.case, {}
        looked_at = {item.id for item in case.history.looked_at}
        weighed = looked_at | {step.item for step in case.simulated}
        others = [n for n, item in enumerate(case.compared) if item.id in weighed and n != self.top]
        for index in sorted(others, key=lambda n: case.compared[n].id not in looked_at):
            key = "outright" if phrases.beats_outright(case, self.top, index) else "partly"
            if ahead := reasons.advantages(case, self.top, index, ratings, self._experiences):
                found[index] = case.language.say(f"dropped.{key}", advantages=ahead)
        winners = {winner.place for winner in self.winners}
        return {n: found[n] for n in [x for x in found if x not in winners][:MOST_DROPPED]}

    def _order(self, aspect: Aspect, scores: Scores) -> list[int]:
        """Ranks a report's items by their `scores` in one criterion. Pareto-dominated ties go last.

        In an aspect of categorical attributes only, such as brand, the top pick wins any tie.
        """
        is_categorical = all(self.case.attribute(name).scale == "choice" for name in aspect)
        scores, everyone = scores.round(9), range(len(scores))

        def place(index: int) -> tuple[float, bool, bool]:
            equals = (other for other in everyone if scores[other] == scores[index])
            is_beaten = any(phrases.dominates(self.case, other, index) for other in equals)
            is_top = index == self.top
            return -scores[index], is_beaten and not (is_categorical and is_top), not is_top

        return sorted(everyone, key=place)

    def _has_a_winner(self, aspect: Aspect) -> bool:
        """Says if a criterion has a winner that was not passed over, and whose brand is liked."""
        scores = aspect_scores(aspect, self.rubric, self.ratings).round(9)
        best = np.flatnonzero(scores == scores.max())
        unordered = [name for name in aspect if self.case.attribute(name).scale == "choice"]
        is_known = all(self._preference(int(index), name) for index in best for name in unordered)
        is_open = all(self.case.compared[n].id not in self._passed_over for n in best)
        return len(best) < len(scores) and is_known and is_open

    def _preference(self, index: int, name: str) -> Preference | None:
        preferences = builtin.preferences(self.case, name, self._experiences)
        return builtin.preference_met(self.case.compared[index], name, preferences)

    def _winner(self, aspect: Aspect, index: int) -> Winner:
        """Words an aspect's winner, by those of its attributes in which it is not the worse."""
        case, rated = self.case, self.ratings
        rivals = range(len(case.compared)) if index == self.top else [self.top]
        held = (x for x in aspect if all(rated[x][index] >= rated[x][n] for n in rivals))
        aspect = tuple(held) or aspect
        attributes = list(map(case.attribute, aspect))
        met = {name: liked for name in aspect if (liked := self._preference(index, name))}
        why = [reasons.of_preference(case, case.compared[index], *pair) for pair in met.items()]
        ordered = [attribute for attribute in attributes if attribute.scale != "choice"]
        title = capital(self._title(attributes, met))
        return Winner(index, title, why, phrases.strong_points(case, index, ordered))

    def _title(self, attributes: Sequence[Attribute], preferences: Mapping[str, Preference]) -> str:
        language, first = self.case.language, attributes[0]
        if attributes[1:]:  # What is best in two attributes together may be best in neither.
            return language.listed(list(map(language.label, attributes)))
        if liked := preferences.get(first.name):
            return language.say("value.pair", label=language.label(first), value=liked.value)
        return phrases.phrase(language, first, "title")
