"""The settings that a search varies, and the values that each may take."""

import ast
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.progress import HIT_RATE
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.setup.gin_config import GinSettings, by_gin_name

Space = Mapping[str, BaseDistribution]
NDCG = "ndcg@10"
DEFAULT_SEARCH = (
    "SupervisedConfig.learning_rate=log(3e-4, 2e-2)",
    "SupervisedConfig.weight_decay=log(1e-3, 1)",
    "PolicyConfig.dropout=[0.1, 0.35, 0.5]",
)
FOR_PACKED_TRAINING = ("SupervisedConfig.table_rate=log(0.02, 8)",)
_FIXED = "DataConfig.", "EvaluationConfig.", "RunConfig.", "SEED", "MIN_ITEM_EVENTS", "MIXTURE_OR"
"""Trials share their data and validation users, and a seed is no setting to tune."""


def parse_space(searches: Sequence[str], config: RunConfig) -> Space:
    """Reads texts such as `NAME=log(1e-4, 1e-2)`. With none, it returns the default search."""
    space: dict[str, BaseDistribution] = {}
    for search in searches or DEFAULT_SEARCH + FOR_PACKED_TRAINING * config.policy.traits.packed:
        name, _, values = map(str.strip, search.partition("="))
        require(name not in space, f"--search names {name} twice.")
        require(not name.startswith(_FIXED), f"{name} cannot be searched, as all trials share it.")
        space[name] = _distribution(name, values)
    return space


def _distribution(name: str, text: str) -> BaseDistribution:
    with contextlib.suppress(SyntaxError, ValueError, TypeError):
        match node := ast.parse(text, mode="eval").body:
            case ast.Call(ast.Name("log" | "uniform" as kind), [first, second], []):
                low, high = map(ast.literal_eval, (first, second))
                if low < high:
                    return FloatDistribution(low, high, log=kind == "log")
            case ast.Call(ast.Name("integers"), [first, second], []):
                low, high = map(ast.literal_eval, (first, second))
                if isinstance(low, int) and isinstance(high, int) and low < high:
                    return IntDistribution(low, high)
            case ast.List([_, _, *_]):
                choices = ast.literal_eval(node)
                if all(isinstance(x, bool | int | float | str | None) for x in choices):
                    return CategoricalDistribution(choices)
    raise RecPilotError(
        f"Cannot read the values {text!r:.80} of {name}. Write NAME=log(LOW, HIGH) with LOW above "
        "0, uniform(LOW, HIGH), integers(LOW, HIGH), or a list of two or more numbers or texts."
    )


def searched_stages(space: Space, settings: GinSettings) -> set[str]:
    """Refuses a setting that is unknown or has an invalid value. Returns the stages that vary."""
    stages = set()
    for name, distribution in space.items():
        configs = [settings.with_values({name: x}).config() for x in _extremes(distribution)]
        first, *others = map(by_gin_name, configs)
        changed = {x for other in others for x in first if other[x] != first[x]}
        require(bool(changed), f"Searching {name} would change nothing.")
        stages |= {"grpo" if x.startswith("GrpoConfig.") else "sl" for x in changed}
    return stages


def _extremes(distribution: Any) -> Sequence[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return distribution.low, distribution.high


def metric_for(stages: set[str], config: RunConfig) -> str:
    """Returns the validation metric that the searched `stages` can move."""
    require(
        config.data.holds_out, "A search needs validation, and these settings hold nothing out."
    )
    if "grpo" not in stages:
        return NDCG
    require(config.grpo.steps != 0, "A search of GRPO's settings needs GRPO steps. Give grpo.gin.")
    require(
        not config.grpo.own_rewards,
        "Validation does not measure your own rewards. Use `sweep` to choose their weights.",
    )
    if not config.grpo_keeps_the_list:
        return NDCG
    require(
        stages == {"grpo"},
        "GRPO leaves this network's list alone, so the stages are scored apart. Search GRPO's "
        "settings afterwards, from the first search's best.gin.",
    )
    return HIT_RATE
