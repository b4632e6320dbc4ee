"""The lists that a run's three tests score: for any item, for new items, and before checkout."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.evaluation.baselines import IN_SESSION_NAMES
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.tuning import TunedBaselines
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.ranker import Outputs

TunedLists = tuple[dict[str, Ranked], dict[str, dict[str, Any]]]
"""Each baseline's lists, and what validation chose for it."""


class PolicyOutputs(NamedTuple):
    """The lists and sessions that each stage's kept weights gave for the test users."""

    test: HeldOut
    sample: HeldOut
    """The test users for whom sessions were sampled."""
    sampled: dict[str, Outputs]
    ranked: dict[str, Ranked]
    """Each stage's lists for all test users. It is empty if the sample holds them all."""
    new: HeldOut
    """The test's purchases of items that were new to their users."""
    ranked_new: dict[str, Ranked]
    """Each stage's lists for those users, with no item of their history."""
    live: HeldOut
    """The test sessions that browse before they buy, with their history up to the purchase."""
    ranked_live: dict[str, Ranked]
    table: Float[np.ndarray, "V E"] | None = None
    """The supervised policy's item table, by which the process reward compares items."""


class BaselineLists(NamedTuple):
    """The baselines' lists for each test. A test that is left out has the reason in its place."""

    main: TunedLists
    left_out: dict[str, str]
    new: TunedLists | str
    live: TunedLists | str


def baseline_lists(run: Run, tests: PolicyOutputs) -> BaselineLists | None:
    """Tunes and runs the baselines, if anything is held out. It needs no list of the policy."""
    if not len(tests.test.sessions):
        return None
    config, live = run.config.evaluation, tests.live
    baselines = TunedBaselines(run.dataset, config)
    return BaselineLists(
        baselines.lists(tests.test),
        baselines.left_out,
        _why_no_new_test(run, tests.new, baselines) or baselines.lists(tests.new, only_new=True),
        why_no_live_test(run, live)
        or TunedBaselines(live.dataset, config, IN_SESSION_NAMES).lists(live),
    )


def _why_no_new_test(run: Run, new: HeldOut, baselines: TunedBaselines) -> str | None:
    if not len(new.sessions) or not len(baselines.validation.only_new().sessions):
        return "validation and the test each need a purchase that is new to its user"
    if run.config.item_shards != 1:
        return "a sharded item table cannot leave out seen items"
    return None


def why_no_live_test(run: Run, live: HeldOut) -> str | None:
    """Says why the run is not also tested just before checkout, or returns None if it is."""
    reasons = {
        "the main test already is": run.dataset.in_session,
        "no test session has a step before its purchase": not len(live.sessions),
        "the network does not read events in order": not run.spec.traits.packed,
        "lists leave out seen items": run.config.evaluation.deny_seen,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
