"""Takes GRPO's target for the share of distinct endings from the supervised policy."""

import numpy as np

from recpilot_jax.learner.optimiser import CompiledStep, ItemInputs
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.training.feeding import StageFeed, first_state

BATCHES = 8


def with_distinct_share(
    step: CompiledStep, run: Run, supervised: Params, items: ItemInputs
) -> CompiledStep:
    """Returns a GRPO step with its target set, unless the config has one.

    The step itself measures the supervised policy, on the stage's first batches and at a learning
    rate of 0. So a resumed run finds the same target again.
    """
    config = run.config.grpo
    if config.distinct_share is not None or not config.distinct_weight:
        return step
    rates, shares = Rates.of(config), list[float]()
    still = step.with_rates(rates._replace(learning_rate=0))
    state, feed = first_state(run, "grpo", supervised), StageFeed(run, "grpo", 0, items, False)
    while count := min(feed.at_once, BATCHES - len(shares)):
        state, metrics = still(state, feed.take(count), items, supervised)
        shares += np.ravel(metrics["distinct_endings"])[:count].tolist()
    return step.with_rates(
        rates._replace(distinct_share=config.kept_variety * sum(shares) / BATCHES)
    )
