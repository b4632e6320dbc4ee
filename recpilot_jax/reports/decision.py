"""Ranks the rivals from aspects and ratings, and assembles the report."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import printable
from recpilot_jax.records.schema import Step
from recpilot_jax.reports import builtin, document, phrases
from recpilot_jax.reports.case import Case, Ratings
from recpilot_jax.reports.document import Prose
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import (
    POLICY,
    Aspect,
    Rubric,
    aspect_scores,
    overall_scores,
    ranked,
)


class Decision:
    """The rivals' ranking in each aspect and overall, and the picks that lead them.

    `picks` holds the index of the top pick with its strong attributes, and then that of each
    aspect's best rival with the aspect.
    """

    def __init__(
        self,
        case: Case,
        rubric: Rubric,
        aspects: Sequence[Aspect],
        ratings: Mapping[str, Ratings],
        experiences: Sequence[Experience],
    ) -> None:
        self._case, self._rubric, self._ratings = case, rubric, ratings
        self._experiences = experiences
        # An aspect in which nothing is rated above anything else has no best item.
        self._aspects = [a for a in aspects if np.ptp(aspect_scores(a, rubric, ratings)) > 0]
        self._scores = [aspect_scores(aspect, rubric, ratings) for aspect in self._aspects]
        self._overall = overall_scores([aspect_scores((POLICY,), rubric, ratings), *self._scores])
        self._top = int(ranked(self._overall)[0])
        strengths = tuple(a.name for a in phrases.strengths(case, self._top, ratings))
        bests = [int(ranked(scores)[0]) for scores in self._scores]
        self.picks = [(self._top, strengths), *zip(bests, self._aspects, strict=True)]

    def reasons(self) -> list[str]:
        """Returns the built-in writer's reason for each pick."""
        top = builtin.why_top(self._case, self._top, self._ratings)
        return [top, *(builtin.why_best(self._case, *pick) for pick in self.picks[1:])]

    def report(
        self,
        id: str,
        notice: str,
        intent: Prose,
        reasons: Sequence[Prose],
        writing: document.Writing,
    ) -> document.Report:
        """Assembles the report, given a reason for each pick."""
        case = self._case
        path = case.path_to(case.rivals[self._top])
        top, *bests = (
            document.Pick(
                item=case.rivals[rival].id,
                reason=reason,
                trade_off=phrases.trade_off(case, rival, self._top, self._ratings),
            )
            for (rival, _), reason in zip(self.picks, reasons, strict=True)
        )
        return document.Report(
            id=id,
            user=case.record.user,
            record=case.record.digest(),
            notice=printable(notice),
            kind=case.kind,
            path=document.SimulatedPath(steps=[Step(action=a, item=item.id) for a, item in path]),
            intent=intent,
            top_pick=top,
            ranking=self._ranking(),
            aspects=list(map(self._priority, self._aspects, self._scores, bests)),
            experiences=[experience.text for experience in self._experiences],
            attributes=list(map(self._column, case.attributes)),
            items={
                item.id: document.Listing(
                    title=item.title, values={n: value.text for n, value in item.values.items()}
                )
                for item in (*case.candidates, *(item for _, item in path))
            },
            missing_items=case.missing,
            writing=writing,
        )

    def _ranking(self) -> list[document.Ranked]:
        """Lists the candidates with the rivals reordered by score. Others keep their places."""
        case, order, rows = self._case, iter(ranked(self._overall)), []
        for item in case.candidates:
            score, ratings = None, {}
            if item in case.rivals:
                item = case.rivals[rival := next(order)]
                score = round(self._overall[rival], 4)
                ratings = {name: round(own[rival], 4) for name, own in self._ratings.items()}
            rank = case.candidates.index(item) + 1
            rows.append(
                document.Ranked(item=item.id, score=score, policy_rank=rank, ratings=ratings)
            )
        return rows

    def _priority(self, aspect: Aspect, scores: Ratings, best: document.Pick) -> document.Priority:
        case = self._case
        headings = [phrases.heading(case.attribute(name)) for name in aspect]
        labels = [case.attribute(name).label for name in aspect]
        return document.Priority(
            # What is best in two attributes together may be best in neither.
            title=phrases.capital(phrases.listed(labels) if aspect[1:] else headings[0]),
            attributes=list(aspect),
            best=best,
            ranking=[
                document.Scored(item=case.rivals[rival].id, score=round(scores[rival], 4))
                for rival in ranked(scores)
            ],
            experiences=[known.text for known in self._experiences if known.attribute in aspect],
        )

    def _column(self, attribute: Attribute) -> document.Column:
        name, rated = attribute.name, self._ratings[attribute.name]
        best = np.flatnonzero((rated == rated.max()) & (attribute.scale != "choice"))
        return document.Column(
            name=name,
            label=phrases.capital(attribute.label),
            weight=self._rubric.weight(name),
            learnt=self._rubric.learnt.get(name, 0),
            best=[self._case.rivals[rival].id for rival in best],
        )
