"""The paper's ranking equations, which score items by a rubric's weights times their ratings."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.evaluation.metrics import discounts

POLICY = "_policy"
"""The name under which the policy's probability is an attribute, and an aspect of every report.

This is an addition to the paper.
"""

Scores = Float[np.ndarray, "rivals"]
Aspect = tuple[str, ...]
"""An aspect of a decision, given by the names of its attributes."""


@dataclasses.dataclass(frozen=True)
class Rubric:
    """A user's weight for each attribute: a starting weight, plus what feedback added.

    `delta` is the raise that an aspect gives its attributes, and that a purchase makes permanent.
    """

    learnt: Mapping[str, float] = dataclasses.field(default_factory=dict)
    policy_weight: float = 16.0
    delta: float = 0.25

    def weight(self, attribute: str) -> float:
        return (self.policy_weight if attribute == POLICY else 1) + self.learnt.get(attribute, 0)


def aspect_scores(aspect: Aspect, rubric: Rubric, ratings: Mapping[str, Scores]) -> Scores:
    """Scores the rivals by the mean of raised weight times rating over an aspect's attributes."""
    return np.mean([(rubric.weight(a) + rubric.delta) * ratings[a] for a in aspect], axis=0)


def overall_scores(by_aspect: Sequence[Scores]) -> Scores:
    """Scores the rivals by the sum of their scores in every aspect."""
    return np.sum(by_aspect, axis=0)


def ranked(scores: Scores) -> Int[np.ndarray, "rivals"]:
    """Returns the rivals' indices from the highest score down. Ties keep the policy's order."""
    return np.argsort(-scores.round(9), kind="stable")


def ndcg(ranking: Sequence[str], bought: Collection[str]) -> float:
    """Computes the NDCG of a whole ranking, with the bought items as the relevant ones."""
    gains = discounts(len(ranking))
    found = sum(gain for gain, item in zip(gains, ranking, strict=True) if item in bought)
    return float(found / gains[: len(bought)].sum())
