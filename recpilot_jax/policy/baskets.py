"""The built-in budget and variety rewards, and the choice of a basket among sampled sessions.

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
"""A basket's price may exceed a budget by this factor, since prices are added in float32."""


@dataclasses.dataclass(frozen=True)
class SteeredBy:
    """What an export records of one custom reward that GRPO steered the model towards."""

    name: str
    weight: float
    kind: Literal["item", "basket", "budget", "variety"]
    """A user's function scores the last `item` or a whole `basket`. The others are built in."""
    budget: float = 0.0

    def of_baskets(
        self, values: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"]
    ) -> Float[AnyArray, "*shape"]:
        """Returns each basket's budget or variety reward. `is_in` marks the basket's items."""
        if self.kind == "budget":
            return value_under_budget(values, is_in, self.budget)
        return variety(values, is_in)


def value_under_budget(
    prices: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"], budget: float
) -> Float[AnyArray, "*shape"]:
    """Returns the total price of the items that `is_in` marks, or 0 if it is over the budget."""
    total = (prices * is_in).sum(-1)
    return total * (total <= budget * ROUNDING)


def variety(
    codes: Float[AnyArray, "*shape T"], is_in: Bool[AnyArray, "*shape T"]
) -> Float[AnyArray, "*shape"]:
    """Returns the share of a basket's item pairs whose category `codes` differ: 0 for one item."""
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
    """Returns the purchases of the sampled session with the best budget and variety rewards.

    `values` has each token's value for each reward, such as its price. Ties go to the session with
    the highest log-probability per step. An item that breaks a budget is left out.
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
