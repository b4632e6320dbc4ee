"""The ready-made rewards on baskets, and the choice of a basket to suggest among sampled sessions.

The formulas take NumPy's arrays or JAX's, so that training and a loaded export share them.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.policy.batch import AnyArray
from recpilot_jax.policy.tokens import Tokens

ROUNDING = 1 + 1e-6
"""A total is within a budget up to this factor, since prices are added in float32."""


@dataclasses.dataclass(frozen=True)
class SteeredBy:
    """The description that an export stores of one of the rewards that steer it."""

    name: str
    weight: float
    kind: Literal["item", "basket", "budget", "variety"]
    """A user's function is of the kind `item` or `basket`. The other two kinds are ready-made."""
    budget: float = 0.0

    def of_baskets(
        self, values: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"]
    ) -> Float[AnyArray, "*shape"]:
        """Returns a ready-made reward, from the values of the items that count for it."""
        if self.kind == "budget":
            return value_under_budget(values, is_in, self.budget)
        return variety(values, is_in)


def value_under_budget(
    prices: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"], budget: float
) -> Float[AnyArray, "*shape"]:
    """Returns a basket's total price, or 0 if that is over the budget."""
    total = (prices * is_in).sum(-1)
    return total * (total <= budget * ROUNDING)


def variety(
    codes: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"]
) -> Float[AnyArray, "*shape"]:
    """Returns the share of pairs of items that differ, which is 0 for a single item."""
    differ = (codes[..., None] != codes[..., None, :]) & is_in[..., None] & is_in[..., None, :]
    count = is_in.sum(-1)
    return differ.sum((-1, -2)) / (count * (count - 1)).clip(1)


def suggested_basket(
    sessions: Sequence[Sequence[int]],
    log_probs: Sequence[float],
    tokens: Tokens,
    rewards: Sequence[SteeredBy],
    values: Float[np.ndarray, "tokens R"],
) -> list[int]:
    """Returns the purchases of the session that the ready-made rewards rate highest.

    Ties go to the session whose steps are likeliest. An item that breaks a budget is left out.
    """
    of_items, best = values[tokens.first_item :], []
    for session, log_prob in zip(sessions, log_probs, strict=True):
        steps, basket = list(tokens.steps(session)), list[int]()
        for item in (item for action, item in steps if action == tokens.num_actions - 1):
            totals = zip(rewards, of_items[[*basket, item]].sum(0), strict=True)
            fits = all(own.kind != "budget" or x <= own.budget * ROUNDING for own, x in totals)
            basket += [item] * (fits and item not in basket)
        earned = sum(
            own.weight * float(own.of_baskets(of_items[basket, place], np.ones(len(basket), bool)))
            for place, own in enumerate(rewards)
            if own.kind in ("budget", "variety")
        )
        best.append((earned, log_prob / max(len(steps), 1), basket))
    return max(best)[-1]
