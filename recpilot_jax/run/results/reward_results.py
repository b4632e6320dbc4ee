"""The part of a run's results that gives each reward's held-out value, before and after GRPO."""

import logging
from typing import Any

import numpy as np

from recpilot_jax.errors import RecPilotError
from recpilot_jax.evaluation.metrics import PerUser, paired
from recpilot_jax.evaluation.protocol import Ranked
from recpilot_jax.learner.own_rewards import OwnRewards
from recpilot_jax.learner.rewards import WEIGHTS
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.tested_lists import PolicyOutputs
from recpilot_jax.run.rewards import held_out
from recpilot_jax.storage.files import read_json

Results = dict[str, Any]


def reward_results(run: Run, outputs: PolicyOutputs, lists: dict[str, Ranked]) -> Results:
    """Returns each reward's test value before and after GRPO, and any suggested baskets' scores."""
    if outputs.table is None:
        return {"rewards": {}}
    earned = held_out.built_in_on_sessions(run.spec, outputs.table, outputs.sample, outputs.sampled)
    found = _of_own_rewards(run, outputs, lists)
    for name, setting in WEIGHTS.items():
        about = {"on": "sessions", "weight": getattr(run.config.grpo, setting)}
        found["rewards"][name] = _gain(earned["sl"][name], earned["grpo"][name]) | about
    return found


def _of_own_rewards(run: Run, outputs: PolicyOutputs, lists: dict[str, Ranked]) -> Results:
    try:
        own = run.own_rewards
    except RecPilotError as error:  # `evaluate` cannot import a function that `fit` was given.
        logging.getLogger(__name__).warning("%s Its earlier figures are kept.", error)
        path = run.folder / "results.json"
        earlier: Results = {"rewards": {}} | (read_json(path) if path.exists() else {})
        return {name: earlier[name] for name in ("rewards", "baskets") if name in earlier}
    if own is None:
        return {"rewards": {}}
    rewards, k = {}, run.config.evaluation.k
    for reward in own.rewards:
        alone, name = own._replace(rewards=(reward,)), reward.about.name
        if is_on_lists := reward.about.kind == "item":
            stages = (lists[stage][:, :k] for stage in ("sl", "grpo"))
            earned = [held_out.own_on_lists(alone, outputs.test, x) for x in stages]
        else:
            stages = (outputs.sampled[stage]["tokens"] for stage in ("sl", "grpo"))
            earned = [held_out.own_on_sessions(alone, outputs.sample, x) for x in stages]
        about = {"on": "lists" if is_on_lists else "sessions", "weight": reward.about.weight}
        rewards[name] = _gain(*(x[name] for x in earned)) | about
    suggests = any(reward.kind != "item" for reward in run.steered_by)
    return {"rewards": rewards} | ({"baskets": _baskets(own, outputs)} if suggests else {})


def _baskets(own: OwnRewards, outputs: PolicyOutputs) -> Results:
    """Scores the baskets suggested from test users' sampled sessions, before and after GRPO."""
    sl, grpo = (
        held_out.score_baskets(
            own, outputs.sample, held_out.suggested_baskets(own, outputs.sampled[stage])
        )
        for stage in ("sl", "grpo")
    )
    names = [reward.about.name for reward in own.rewards if reward.about.kind != "item"]
    return {
        "rewards": {name: _gain(sl.earned[name], grpo.earned[name]) for name in names},
        "f1": _gain(sl.f1, grpo.f1),
        "items": _gain(sl.size, grpo.size),
    }


def _gain(sl: PerUser, grpo: PerUser) -> Results:
    most = 2 * float(np.abs([sl, grpo]).max())
    return {"sl": float(sl.mean()), "grpo": float(grpo.mean()), "gain": paired(grpo, sl, most)}
