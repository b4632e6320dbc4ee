"""The RecPilot paper's ranking equations, which score items by attribute weights times ratings."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.evaluation.metrics import discounts

POLICY = "_policy"
"""The attribute name under which the model's own probability counts in a report's ranking.

It is an extra ranking criterion (aspect) in every report, which the RecPilot paper does not have.
"""

Scores = Float[np.ndarray, "compared"]
Aspect = tuple[str, ...]
"""One concern in a shopper's decision, such as price, given by the names of its attributes."""


@dataclasses.dataclass(frozen=True)
class Rubric:
    """A user's weight for each attribute: a starting weight, plus what feedback added.

    A weight gains `delta` while its criterion is scored, and for good after a purchase favours it.
    """

    learnt: Mapping[str, float] = dataclasses.field(default_factory=dict)
    policy_weight: float = 16.0
    """The weight of the recommender's probability in a report, so its knowledge is not lost."""
    delta: float = 0.25

    def weight(self, attribute: str) -> float:
        return (self.policy_weight if attribute == POLICY else 1) + self.learnt.get(attribute, 0)


def aspect_scores(aspect: Aspect, rubric: Rubric, ratings: Mapping[str, Scores]) -> Scores:
    """Scores items in one criterion: the mean over its attributes of (weight + delta) * rating."""
    return np.mean([(rubric.weight(a) + rubric.delta) * ratings[a] for a in aspect], axis=0)


def overall_scores(by_aspect: Sequence[Scores]) -> Scores:
    """Scores each item in a report by the sum of its scores in every criterion, such as price."""
    return np.sum(by_aspect, axis=0)


def ranked(scores: Scores) -> Int[np.ndarray, "compared"]:
    """Returns item indices from the highest score down. Ties keep the recommender's order."""
    return np.argsort(-scores.round(9), kind="stable")


def ndcg(ranking: Sequence[str], bought: Collection[str]) -> float:
    """Computes the NDCG of a whole ranking, with the bought items as the relevant ones."""
    gains = discounts(len(ranking))
    found = sum(gain for gain, item in zip(gains, ranking, strict=True) if item in bought)
    return float(found / gains[: len(bought)].sum())
