"""The ready-made rewards, which `GrpoConfig.own_rewards` names as in `budget(price, 40)`."""

import functools
import math
import re

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.columns import CatalogueColumn, Columns
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.evaluation.beyond_accuracy import Audience
from recpilot_jax.learner.own_rewards import Reward, Sessions, UserReward
from recpilot_jax.policy.baskets import SteeredBy

USAGE = "column(NAME), novelty, budget(NAME, AMOUNT) and variety(NAME)"
_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*|novelty", re.DOTALL)


def is_ready_made(name: str) -> bool:
    return _CALL.fullmatch(name) is not None


def ready_made(name: str, weight: float, dataset: Dataset) -> UserReward:
    """Builds a reward from a name like `budget(price, 40)`, labelled by its kind or its column."""
    kind, _, argument = (x.strip() for x in name.strip().removesuffix(")").partition("("))
    if kind == "novelty" and not argument:
        return _of_items(SteeredBy(kind, weight, "item"), Audience.before_test(dataset).bits)
    if kind == "column":
        column = _column(dataset, argument)
        return _of_items(SteeredBy(column.name, weight, "item"), column.by_item("It"))
    if kind == "budget":
        argument, _, amount = argument.rpartition(",")
        about = SteeredBy(kind, weight, "budget", _budget(amount))
        return _of_baskets(about, _column(dataset, argument.strip()).by_item("It"), dataset)
    if kind == "variety":
        codes = _column(dataset, argument).codes
        require(codes.max() > 0, f"The column {argument!r} has fewer than two values.")
        # An item with no value is of a kind of its own.
        codes = np.where(codes < 0, -1 - np.arange(len(codes)), 1 + codes)
        return _of_baskets(SteeredBy(kind, weight, "variety"), codes, dataset)
    raise RecPilotError(f"The ready-made rewards are {USAGE}.")


def _column(dataset: Dataset, name: str) -> CatalogueColumn:
    require(bool(listed := dataset.catalogue()), "It needs a catalogue, so give --items.")
    return Columns(listed, dataset.item_ids)[name.strip("'\"")]


def _budget(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    require(0 < amount < math.inf, "Give a column and an amount above 0, as in budget(price, 40).")
    return amount


def _of_items(about: SteeredBy, values: Float[np.ndarray, "items"]) -> UserReward:
    table = jnp.asarray(values, jnp.float32)
    return UserReward(about, lambda s: table[s.last_item] * (s.last_item >= 0), values)


def _of_baskets(
    about: SteeredBy, values: Float[np.ndarray, "items"], dataset: Dataset
) -> UserReward:
    counted = dataset.purchase if about.kind == "budget" else None
    table = jnp.asarray(values, jnp.float32)
    return UserReward(about, functools.partial(_basket_reward, about, table, counted), values)


def _basket_reward(
    about: SteeredBy, table: Float[jnp.ndarray, "items"], action: int | None, sessions: Sessions
) -> Reward:
    """Returns the budget or variety reward of a session's distinct items, under `action` if set."""
    items = sessions.items
    is_in = items >= 0 if action is None else sessions.actions == action
    earlier = jnp.tri(items.shape[-1], k=-1, dtype=bool) & is_in[..., None, :]
    is_in &= ~(earlier & (items[..., None] == items[..., None, :])).any(-1)
    return jnp.asarray(about.of_baskets(table[items], is_in))
