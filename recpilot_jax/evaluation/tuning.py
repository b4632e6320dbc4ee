"""Tunes each baseline's hyperparameters on validation, so that the comparison with it is fair."""

import functools
from collections.abc import Sequence
from typing import Any

from recpilot_jax.catalogue.item_counts import ItemCounts
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.baselines import IN_SESSION_NAMES, NAMES, Baselines
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.evaluation.count_fitting import FITTED_USERS, NamedWeights, by_name
from recpilot_jax.evaluation.counting import BASELINE_FEATURES, tied_spread
from recpilot_jax.evaluation.protocol import HeldOut, Ranked

TUNING_USERS = 2000
"""Baselines are tuned on at most this many validation users."""
LEAST_EASE_SHARE = 0.5
"""The EASE baseline is skipped if its top items cover less than this share of the purchases."""
_EITHER = (False, True)
GRIDS: dict[str, dict[str, tuple[Any, ...]]] = {
    "counting": {"drops_seen": _EITHER},
    "latest": {},
    "recent": {"half_life": (3, 0.5, 1, 7, 14, 30, 60, 120, 365)},
    "item_knn": {
        "drops_seen": _EITHER,
        "half_life": (3, 1, 14, 60, 365),
        "neighbours": (20, 5, 200),
    },
    "ease": {"drops_seen": _EITHER, "half_life": (14, 3, 60, 365), "l2": (300, 50, 2000)},
    "popularity": {"drops_seen": _EITHER},
}
"""Each baseline's hyperparameter grid. The search starts from each one's first value."""


class TunedBaselines:
    """The baselines that a trained model is compared with, each tuned on the validation users."""

    def __init__(
        self,
        dataset: Dataset,
        config: EvaluationConfig,
        names: Sequence[str] = NAMES,
        counted: ItemCounts | None = None,
    ) -> None:
        self._names = dict.fromkeys([*IN_SESSION_NAMES, *names] if dataset.in_session else names)
        self._baselines, self._config = Baselines(dataset, config.ease_items, counted), config
        self.validation = HeldOut(dataset, Role.VALIDATION, TUNING_USERS)
        self.left_out = {"ease": why} if (why := why_no_ease(self._baselines)) else {}

    def lists(
        self, test: HeldOut, only_new: bool = False
    ) -> tuple[dict[str, Ranked], dict[str, dict[str, Any]]]:
        """Returns each baseline's lists for the test, and its tuned hyperparameters.

        With `only_new`, lists exclude the user's history and are tuned on purchases of new items.
        `recent` and `latest` are then left out, since they would equal popularity.
        """
        validation = self.validation.only_new() if only_new else self.validation
        left_out = {*self.left_out, "latest", "recent"} if only_new else {*self.left_out}
        deny_seen = only_new or self._config.deny_seen
        lists, chosen = {}, dict[str, dict[str, Any]]()
        for name in (name for name in self._names if name not in left_out):
            fitted: dict[str, Any] = {}
            if name == "counting":
                fitted["weights"] = self._counting_weights(only_new)
            settings, ndcg = tune(self._baselines, name, validation, deny_seen, **fitted)
            depth = self._config.depth
            lists[name] = self._baselines.rank(name, test.sessions, depth, **settings, **fitted)
            chosen[name] = {"settings": settings, "validation_ndcg@10": ndcg, **fitted}
            if name in ("item_knn", "ease") and self._baselines.fitted_share < 1:
                chosen[name]["fitted_share"] = self._baselines.fitted_share
        if "ease" in chosen:
            chosen["ease"]["items"] = len(self._baselines.ease_items)
        return lists, chosen

    def _counting_weights(self, only_new: bool) -> NamedWeights:
        users = HeldOut(self.validation.dataset, Role.VALIDATION, FITTED_USERS)
        users = users.only_new() if only_new else users
        return by_name(self._baselines.counting().fit([users], tied_spread(BASELINE_FEATURES)))


def tune(
    baselines: Baselines, name: str, validation: HeldOut, deny_seen: bool, **fixed: Any
) -> tuple[dict[str, Any], float]:
    """Returns a baseline's best settings by coordinate ascent, and their validation NDCG@10."""
    grid = GRIDS[name] | ({"drops_seen": (True,)} if deny_seen else {})

    @functools.cache
    def ndcg(**settings: Any) -> float:
        ranked = baselines.rank(name, validation.sessions, **settings, **fixed)
        return float(validation.score(ranked)["ndcg@10"].mean())

    best, before = {setting: values[0] for setting, values in grid.items()}, None
    while best != before:
        before = best
        for setting, values in grid.items():
            best = max([best, *(best | {setting: x} for x in values)], key=lambda own: ndcg(**own))
    return best, ndcg(**best)


def why_no_ease(baselines: Baselines) -> str | None:
    """Returns the reason to leave EASE out on this catalogue, or None if there is none."""
    if not len(baselines.ease_items):
        return "EvaluationConfig.ease_items is 0"
    if baselines.ease_share < LEAST_EASE_SHARE:
        return (
            f"the {len(baselines.ease_items):,} items that EvaluationConfig.ease_items allows have "
            f"only {baselines.ease_share:.0%} of the purchases"
        )
    return None
