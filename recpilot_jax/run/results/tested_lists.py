"""The top-k lists of a run's three tests: on all purchases, on new items, and before checkout."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.evaluation.baselines import IN_SESSION_NAMES
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.tuning import TunedBaselines
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.ranker import Outputs

TunedLists = tuple[dict[str, Ranked], dict[str, dict[str, Any]]]
"""Each baseline's top-k lists, and its hyperparameters as tuned on the validation users."""


class PolicyOutputs(NamedTuple):
    """The test users' top-k lists and sampled sessions, from the supervised and GRPO weights."""

    test: HeldOut
    sample: HeldOut
    """The test users for whom sessions were sampled."""
    sampled: dict[str, Outputs]
    ranked: dict[str, Ranked]
    """The supervised and GRPO lists of all test users, or empty if `sampled` already has them."""
    new: HeldOut
    """The test set cut to purchases of items that were new to their users."""
    ranked_new: dict[str, Ranked]
    """The supervised and GRPO lists for the new-item test, with no item of the user's history."""
    live: HeldOut
    """The test sessions that browse before they buy, with their history up to the purchase."""
    ranked_live: dict[str, Ranked]
    table: Float[np.ndarray, "V E"] | None = None
    """The supervised policy's item embeddings, by which the Max-Sim reward compares items."""


class BaselineLists(NamedTuple):
    """The baselines' top-k lists for each test set. A skipped test has the reason instead."""

    main: TunedLists
    left_out: dict[str, str]
    new: TunedLists | str
    live: TunedLists | str


def baseline_lists(run: Run, tests: PolicyOutputs) -> BaselineLists | None:
    """Tunes the baselines and ranks for any test users with them. It reads no model output."""
    if not len(tests.test.sessions):
        return None
    config, live = run.config.evaluation, tests.live
    baselines = TunedBaselines(run.dataset, config, counted=run.counted)
    return BaselineLists(
        baselines.lists(tests.test),
        baselines.left_out,
        _why_no_new_test(run, tests.new, baselines) or baselines.lists(tests.new, only_new=True),
        why_no_live_test(run, live)
        or TunedBaselines(live.dataset, config, IN_SESSION_NAMES, run.counted).lists(live),
    )


def _why_no_new_test(run: Run, new: HeldOut, baselines: TunedBaselines) -> str | None:
    if not len(new.sessions) or not len(baselines.validation.only_new().sessions):
        return "validation and the test each need a purchase that is new to its user"
    if run.config.item_shards != 1:
        return "a sharded item table cannot leave out seen items"
    return None


def why_no_live_test(run: Run, live: HeldOut) -> str | None:
    """Says why the test of lists made just before checkout is skipped, or None if it is run."""
    reasons = {
        "the main test already is": run.dataset.in_session,
        "no test session has a step before its purchase": not len(live.sessions),
        "the network does not read events in order": not run.spec.traits.packed,
        "lists leave out seen items": run.config.evaluation.deny_seen,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
