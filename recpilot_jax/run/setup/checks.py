"""The checks of a run's network, settings and rewards, which all come before any training."""

import dataclasses

import numpy as np

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.errors import require
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.learner.memory import require_weights_fit
from recpilot_jax.learner.mesh import placed_shapes
from recpilot_jax.learner.network_trial import try_network
from recpilot_jax.learner.objective import OBJECTIVES
from recpilot_jax.learner.objective_trial import try_objective
from recpilot_jax.learner.reward_trials import reward_fingerprint
from recpilot_jax.model.artefact import Additions, traced_head
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.run.folder import Run
from recpilot_jax.run.rewards.user_rewards import reward_items
from recpilot_jax.run.setup.from_data import DENSE_TABLE
from recpilot_jax.run.training.feeding import loader_for


def checked(run: Run) -> Run:
    """Refuses a run that cannot train. Returns it with fingerprints of the user's custom code."""
    config, name = run.config, run.config.policy.network
    fingerprints = {}
    if name in BUILT_IN:
        require(not config.policy.options, f"The {name} network reads no PolicyConfig.options.")
    else:
        fingerprints[name] = try_network(run.spec)
        with blaming(f"The network {name}, when traced by jax.export for any number of users,"):
            traced_head(dataclasses.replace(run.spec, item_shards=1), Additions()).serialize()
    _require_supported(run)
    require_weights_fit(placed_shapes(run.spec.shapes(), run.mesh))
    if config.grpo.objective not in OBJECTIVES:
        try_objective(config.grpo, config.policy.session_length)
    own = run.own_rewards
    for name, function in run.reward_functions.items():
        items = reward_items(run.dataset)
        fingerprints[name] = reward_fingerprint(function, items, run.spec.grammar)
    if column := config.evaluation.price_column:
        find_prices(run.dataset.catalogue(), column)
    if config.seqio_task:
        next(loader_for(run, "sl").batches(0, 1, np.arange(config.sl.histories)))
    steered_by = tuple(reward.about for reward in own.rewards) if own and config.steered_by else ()
    return dataclasses.replace(run, fingerprints=fingerprints, steered_by=steered_by)


def _require_supported(run: Run) -> None:
    """Refuses data that the run's network cannot learn from, and settings that it would ignore."""
    config, policy, traits = run.config, run.config.policy, run.spec.traits
    require(
        not (config.seqio_task and traits.packed),
        f"The {policy.network} network trains on whole clickstreams, which a SeqIO Task does not "
        "hold. Give --gin_file=models/paper.gin, or choose no network.",
    )
    require(
        config.grpo.decoder_only or config.grpo.negatives in (0, type(config.grpo).negatives),
        "GrpoConfig.negatives needs GrpoConfig.decoder_only, since training the items' embeddings "
        "takes the whole table.",
    )
    require(
        config.grpo.distinct_share is None
        or config.grpo.kept_variety == type(config.grpo).kept_variety,
        "GrpoConfig.kept_variety needs GrpoConfig.distinct_share = None.",
    )
    for stage in (config.sl, config.grpo):
        for name, unused in (DENSE_TABLE | {"negatives": type(stage).negatives}).items():
            if getattr(stage, name) != unused:
                policy.require(
                    traits.packed, f"{type(stage).__name__}.{name}", "trains on packed rows"
                )
    if not config.sl.session_weight:
        policy.require(traits.purchase_head, "session_weight = 0", "has a purchase head")
    if policy.hyper.copy_scale:
        is_plain = traits.history == "action_runs"
        policy.require(is_plain, "Hyperparameters.copy_scale", "is the paper's plain T5")
    if config.sl.query_share != 1:
        policy.require(traits.counts, "SupervisedConfig.query_share", "samples its positions")
    if run.dataset.format.features:
        policy.require(traits.context, "--features", "reads context")
    if config.data.in_session:
        policy.require(traits.packed, "DataConfig.in_session", "reads events in order")
    if config.grpo.decoder_only and config.grpo.length:
        is_apart = bool(run.spec.network.decoder_weights)
        policy.require(is_apart, "GrpoConfig.decoder_only", "ranks without its decoder")
