"""Loads and checks custom GRPO rewards, and makes the weights that steer item logits by them."""

import collections
import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

import jax
import numpy as np

from recpilot_jax.catalogue.columns import boost_of
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.learner.own_rewards import Items, OwnRewards, RewardFunction, UserReward
from recpilot_jax.learner.reward_trials import tried
from recpilot_jax.learner.rewards import WEIGHTS
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import REWARD_VALUES, RewardValues, steering_shapes
from recpilot_jax.run.rewards.ready_rewards import USAGE, is_ready_made, ready_made

ITEMS_IN_A_BASKET = 8
"""For a reward with no budget, a full basket is taken to be worth this many average items."""


def reward_items(dataset: Dataset) -> Items:
    return Items(dataset.item_ids, dataset.actions, dataset.catalogue())


def load_rewards(
    weights: Mapping[str, float],
    dataset: Dataset,
    spec: PolicySpec,
    functions: Mapping[str, RewardFunction],
) -> OwnRewards:
    """Loads and checks each reward in `weights`: one of `functions`, a built-in one, or an import.

    A reward's label in the results is short, such as `margin`, unless two would share it.
    """
    loaded, items = {}, reward_items(dataset)
    for name, weight in weights.items():
        with blaming(f"The reward {name}"):
            if name not in functions and is_ready_made(name):
                reward = ready_made(name, weight, dataset)
            else:
                about = SteeredBy(name.replace(":", ".").rpartition(".")[2], weight, "basket")
                reward = UserReward(about, (functions.get(name) or _imported(name))(items))
            loaded[name] = tried(reward, items, spec.grammar)
    uses = collections.Counter([*WEIGHTS, *(reward.about.name for reward in loaded.values())])
    for name, reward in loaded.items():
        if uses[reward.about.name] > 1:
            loaded[name] = reward._replace(about=dataclasses.replace(reward.about, name=name))
    return OwnRewards(tuple(loaded.values()), spec.grammar)


def _imported(name: str) -> RewardFunction:
    if name.isidentifier():
        raise RecPilotError(f"Name a function as module.function, or one of {USAGE}.")
    return pkgutil.resolve_name(name)


def first_steering(own: OwnRewards, spec: PolicySpec) -> Params:
    """Returns the items' reward values, and zero weights by which GRPO will add them to logits."""
    return steering_by([(reward.about, reward.values) for reward in own.rewards], spec)


def steering_by(rewards: Sequence[tuple[SteeredBy, Any]], spec: PolicySpec) -> Params:
    """Returns zero steering weights and item values, from (description, item values) per reward."""
    values, scores, scales = (
        np.array(x, np.float32) for x in zip(*starmap(_features, rewards), strict=True)
    )
    by_token = (np.pad(x.T, ((spec.tokens.first_item, 0), (0, 0))) for x in (values, scores))
    shapes = steering_shapes(spec.tokens, values.shape[1], len(scales), spec.config.width)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return zeros | {
        REWARD_VALUES: dict(zip(RewardValues._fields, (*by_token, scales), strict=True))
    }


def boost_scores(values: np.ndarray) -> np.ndarray:
    """Returns the score bonus for items' `values`: their logs, or themselves if any is negative."""
    return values if values.min() < 0 else boost_of(values)


def _features(about: SteeredBy, values: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns a reward's item values, their standardised logs, and the total of a full basket.

    The variety reward's values are category codes and not amounts, so they get neither.
    """
    values = np.asarray(values, float)
    if about.kind == "variety":
        return values, 0 * values, 1e30
    scores = boost_scores(values)
    scale = about.budget or ITEMS_IN_A_BASKET * np.abs(values).mean()
    return values, (scores - scores.mean()) / max(scores.std(), 1e-6), scale or 1.0
