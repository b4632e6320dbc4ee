"""Metrics of ranked lists other than accuracy: catalogue coverage, novelty and revenue."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import run_starts
from recpilot_jax.evaluation.metrics import is_hit, share
from recpilot_jax.evaluation.protocol import Ranked, Truth


class Audience(NamedTuple):
    """Item popularity before the test: the number of users of each item, and of users in all."""

    of_item: Int[np.ndarray, "items"]
    users: int

    @property
    def bits(self) -> Float[np.ndarray, "items"]:
        """Each item's novelty: -log2 of the share of users who interacted with it."""
        return -np.log2(np.maximum(self.of_item, 1) / self.users)

    @staticmethod
    def before_test(dataset: Dataset) -> "Audience":
        """Counts each item's users in all sessions that come before a user's test session."""
        sessions, test = np.arange(len(dataset.user)), dataset.sessions(Role.TEST)
        test_of_user = np.full(dataset.user[-1] + 1, len(sessions))
        test_of_user[dataset.user[test]] = test
        earlier = sessions[sessions < test_of_user[dataset.user]]
        met = (dataset.user_item_pairs(part)[1] for part in dataset.in_parts(earlier))
        of_item = np.sum([np.bincount(item, None, len(dataset.item_ids)) for item in met], 0)
        return Audience(of_item, int(run_starts(dataset.user[earlier]).sum()))


def beyond_accuracy(
    ranked: Ranked,
    k: int,
    truth: Truth,
    audience: Audience,
    prices: Float[np.ndarray, "purchases"] | None,
) -> dict[str, float]:
    """Returns the coverage, novelty and revenue of the users' top-k lists.

    Coverage is the share of items on any list. Novelty is the listed items' mean -log2 popularity.
    Revenue is the mean, over users, of the total price of the test purchases that are on their
    list. `prices` has a price or NaN for each test purchase.
    """
    top = ranked[:, :k]
    is_item = top >= 0
    bits = share(np.where(is_item, audience.bits[top], 0).sum(-1), is_item.sum(-1))
    found = {
        f"coverage@{k}": len(np.unique(top[is_item])) / len(audience.of_item),
        f"novelty@{k}": float(np.nanmean(bits)) if is_item.any() else 0.0,
    }
    if prices is not None:
        found[f"revenue@{k}"] = float(np.nansum(prices[is_hit(truth.ranks(top), k)]) / len(top))
    return found
