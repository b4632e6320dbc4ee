"""Trains GRPO once for each weight of a reward, always from the same supervised checkpoint."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console

from recpilot_jax.errors import require
from recpilot_jax.learner.checkpoints import Checkpoint
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.loop import Meter, run_steps
from recpilot_jax.learner.progress import Progress
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.training.feeding import first_state, stage_feed
from recpilot_jax.run.training.progress_display import TrainingDisplay
from recpilot_jax.run.training.variety import with_distinct_share
from recpilot_jax.sweeping.curves import Curves

VERSION = 1
WEIGHTS_ON_LISTS, WEIGHTS_ON_BASKETS = (0.05, 0.1, 0.15, 0.2), (0.3, 1.0, 3.0, 10.0)
"""The reward weights to sweep by default, per item and per basket, if the reward's std is 1."""


def sweep(
    run: Run, reward: str, weights: Sequence[float], steps: int | None, console: Console
) -> Iterator[dict[str, Any]]:
    """Trains GRPO at each of a reward's `weights`, and yields all results so far after each.

    It writes nothing in the training run's folder.
    """
    run.stopwatch.begin("validate")
    trained = _supervised(run)
    first = _with_reward(run, reward, 1.0, steps)
    assert first.own_rewards is not None
    curves = Curves(first, first.own_rewards, trained)
    if not weights:
        spread = curves.spread()
        require(spread > 0, f"{reward} is constant on what the policy suggests. Give --weights.")
        usual = WEIGHTS_ON_LISTS if curves.on_lists else WEIGHTS_ON_BASKETS
        weights = [float(f"{x / spread:.1g}") for x in usual]
    console.print(f"Measuring the re-ranks, and then the weights {', '.join(map(str, weights))}.")
    grpo = [curves.of_policy(0)]
    results = {
        "version": VERSION,
        "reward": reward,
        "on": "lists" if curves.on_lists else "baskets",
        "accuracy": f"NDCG@{run.config.evaluation.k}" if curves.on_lists else "F1",
        "made_up_data": run.dataset.made_up,
        "users": len(curves.users.sessions),
        "steps": first.config.grpo.length,
        "curves": {"grpo": grpo, **curves.re_ranks()},
    }
    for weight in sorted(weights, key=abs):
        console.print(f"Weight {weight:g}")
        run.stopwatch.begin("grpo")
        params = _trained(_with_reward(run, reward, weight, steps), trained, console)
        run.stopwatch.begin("validate")
        grpo.append(curves.of_policy(weight, params))
        yield results


def _supervised(run: Run) -> Checkpoint:
    """Returns the run's last checkpoint, keeping only supervised training's best weights."""
    config = run.config
    config.policy.require(config.policy.traits.steering, "A sweep", "can be steered by rewards")
    require(
        config.candidates.scoring == "intent", "A sweep needs CandidateConfig.scoring = 'intent'."
    )
    require(config.data.holds_out, f"{run.folder} holds nothing out, so a sweep has no validation.")
    progress, state, best = run.trained()
    require(
        progress.has_ended_sl(config.sl),
        f"{run.folder} has not finished its supervised stage. Run `train` again first.",
    )
    progress = dataclasses.replace(progress, best={"sl": progress.best["sl"]})
    return Checkpoint(progress, state, {"sl": best["sl"]})


def _with_reward(run: Run, reward: str, weight: float, steps: int | None) -> Run:
    """Returns `run` with `reward` as its only custom reward, and any `steps` as its GRPO steps."""
    steps = steps or run.config.grpo.steps or None
    grpo = dataclasses.replace(run.config.grpo, own_rewards={reward: weight}, steps=steps)
    config = dataclasses.replace(run.config, grpo=grpo).for_data(run.dataset)
    return dataclasses.replace(run, config=config)


def _trained(run: Run, trained: Checkpoint, console: Console) -> Params:
    """Runs GRPO from the best supervised weights as `train` would, without validating or saving."""
    config, reference = run.config.grpo, trained.best["sl"]
    step = make_grpo_step(run.spec, config, run.mesh, run.own_rewards)
    start = Progress(best=trained.progress.best)
    feed = stage_feed(run, "grpo", start, InitialWeights.read(run.folder))
    step = with_distinct_share(step, run, reference, feed.items)
    with TrainingDisplay(console) as display, keeping_freed_memory():
        display.stage_began("grpo", 0, config.length)
        state, _ = run_steps(
            lambda state, batch, items: step(state, batch, items, reference),
            first_state(run, "grpo", reference),
            feed,
            range(1, config.length + 1),
            Meter([], run.config.log_every, display.stepped),
            lambda: False,
        )
    return state.params
