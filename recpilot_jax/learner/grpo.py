"""The GRPO step: sample sessions, reward them and update the policy, in one jitted function."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.learner import objective
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.flops import grpo_flops
from recpilot_jax.learner.means import Means, in_microbatches, shares
from recpilot_jax.learner.mesh import row_keys, summed
from recpilot_jax.learner.optimiser import (
    CompiledStep,
    ItemInputs,
    Metrics,
    TrainState,
    compiled_step,
    descend,
    make_optimiser,
    with_offset,
)
from recpilot_jax.learner.own_rewards import OwnRewards, expected_reward
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.rewards import (
    PARTS,
    Reward,
    basket_reward,
    group_measures,
    lifelike_reward,
    reward_parts,
)
from recpilot_jax.policy.batch import AnyHistory, Batch
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Mean, purchase_loss
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.sampled_table import SampledTable
from recpilot_jax.policy.sampling import Samples, fold_each, sample_group, score_sessions
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import REWARD_VALUES, STEERING
from recpilot_jax.policy.tokens import PAD

NO_ROW = 2**31 - 1
"""A step's key is folded with each row's index, and with this number to sample the negatives."""


class Rollout(NamedTuple):
    """Sampled sessions, with everything about them that stays fixed while the policy is updated."""

    history: AnyHistory
    sessions: Int[Array, "B G T"]
    """The sampled sessions' tokens. They are all padding for a history that only pads the batch."""
    samples: Samples
    reference_log_probs: Float[Array, "B G T"]
    rewards: Reward
    advantages: Float[Array, "B G"]


def _bound(spec: PolicySpec, params: Params, negatives: Negatives | None) -> EncoderDecoder:
    """Returns the network, whose sessions choose new items among any sampled `negatives`."""
    policy = spec.bind(params)
    if negatives:
        policy.sampled_table = SampledTable.of(negatives, policy.table, spec.shards, spec.dtype)
    return policy


def roll_out(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    reference: Params,
    batch: Batch,
    keys: Key[Array, "B"],
    own_rewards: OwnRewards | None = None,
    negatives: Negatives | None = None,
    distinct_share: float = 0.0,
) -> tuple[Rollout, Metrics]:
    """Samples a group of sessions per history, with their advantages and reference log-probs."""
    of_rows = functools.partial(_sampled, spec, config, params, reference, negatives)
    stacked = in_microbatches(of_rows, config.microbatches, batch, keys)
    sessions, samples, reference_log_probs, parts = jax.tree.map(
        lambda x: lax.collapse(x, 0, 2), stacked
    )
    rewards, measures = total_reward(
        spec, config, sessions, batch, parts, own_rewards, distinct_share
    )
    per_group = {name: values.mean(-1) for name, values in measures.items()} | {
        "tied_groups": objective.is_tied(rewards),
        "groups_with_hit": parts["outcome"].max(-1),
        "session_length": (sessions != PAD).sum(-1).mean(-1),
    }
    means = {name: Mean.of(values, _is_live(batch)) for name, values in per_group.items()}
    advantages = objective.group_advantages(rewards, config.scales_advantages)
    rollout = Rollout(batch.history, sessions, samples, reference_log_probs, rewards, advantages)
    scored = negatives.size if negatives else spec.tokens.num_items
    flops = grpo_flops(spec, config, batch.history, sessions, scored)
    return rollout, shares(means) | {"tokens": (sessions != PAD).sum(), "flops": flops}


def _is_live(batch: Batch) -> Bool[Array, "B"]:
    return jnp.asarray(batch.target[:, 0] != PAD)


def _sampled(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    reference: Params,
    negatives: Negatives | None,
    batch: Batch,
    keys: Key[Array, "B"],
) -> tuple[Int[Array, "B G T"], Samples, Float[Array, "B G T"], dict[str, Reward]]:
    """Samples sessions. Returns their tokens, `Samples`, reference log-probs and base rewards."""
    policy, frozen = _bound(spec, params, negatives), _bound(spec, reference, negatives)
    encoding = policy.encode(batch.history)
    drawing = config.group_size, config.temperature, config.top_p
    with jax.named_scope("sampling"):
        samples = sample_group(policy, encoding, keys, *drawing, with_entropy=True)
    sessions = jnp.where(_is_live(batch)[:, None, None], samples.tokens, PAD)
    with jax.named_scope("rewards"):
        parts = reward_parts(sessions, batch, frozen.table, spec)
    with jax.named_scope("reference"):
        allowed, encoding = spec.grammar.along(sessions), frozen.encode(batch.history)
        log_probs, _ = score_sessions(frozen, encoding, sessions, allowed, config.temperature)
    return sessions, samples, log_probs, parts


def total_reward(
    spec: PolicySpec,
    config: GrpoConfig,
    sessions: Int[Array, "B G T"],
    batch: Batch,
    parts: dict[str, Reward],
    own_rewards: OwnRewards | None,
    distinct_share: float = 0.0,
) -> tuple[Reward, dict[str, Reward]]:
    """Returns each sampled session's weighted sum of rewards, and the unweighted ones to log."""
    first_item = spec.tokens.first_item
    rewards = jnp.stack([getattr(config, f"{name}_weight") * parts[name] for name in PARTS]).sum(0)
    measures = group_measures(sessions, first_item)
    if config.distinct_weight or config.mean_length_weight:
        real_steps = jnp.count_nonzero(batch.target >= first_item, -1)
        rewards += lifelike_reward(config, measures, real_steps, _is_live(batch), distinct_share)
        measures["distinct_share"] = jnp.full(rewards.shape, distinct_share)
    measures |= {f"reward/{name}": part for name, part in parts.items()}
    if own_rewards:
        own = own_rewards.parts(sessions, batch)
        rewards += config.own_weight * own_rewards.weighted(own)
        measures |= {f"reward/own/{name}": part for name, part in own.items()}
        measures["reward/own"] = jnp.stack(list(own.values())).sum(0)
        if config.basket_weight and any(x.about.kind != "item" for x in own_rewards.rewards):
            measures["reward/basket"] = basket_reward(sessions, batch, spec.grammar)
            rewards += config.basket_weight * measures["reward/basket"]
    return rewards, measures | {"reward": rewards}


def grpo_loss(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    rollout: Rollout,
    negatives: Negatives | None = None,
    *,
    fresh: bool = False,
) -> tuple[Array, Metrics]:
    """Returns the loss that `config.objective` defines, with its metrics.

    A rollout is `fresh` if `params` themselves sampled it, which saves a pass over the item table.
    """
    of_rows = functools.partial(_grpo_terms, spec, config, params, negatives, fresh)
    terms = shares(in_microbatches(of_rows, config.microbatches, rollout))
    return terms.pop("loss"), terms


def _grpo_terms(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    negatives: Negatives | None,
    fresh: bool,
    rollout: Rollout,
) -> Means:
    policy, allowed = _bound(spec, params, negatives), spec.grammar.along(rollout.sessions)
    log_probs, entropy = score_sessions(
        policy,
        policy.encode(rollout.history),
        rollout.sessions,
        allowed,
        config.temperature,
        with_entropy=True,
        sampled=rollout.samples if fresh else None,
    )
    counted = allowed.is_choice()
    of_policies = log_probs, rollout.samples.log_probs, rollout.reference_log_probs
    new, old, reference = (jnp.where(counted, x, 0) for x in of_policies)
    groups = objective.Groups(new, old, reference, counted, rollout.rewards, rollout.advantages)
    losses, weights, clipped = map(jnp.asarray, objective.session_losses(groups, config))
    return {
        "loss": Mean.of(losses, weights),
        "kl": Mean.of(groups.kl, counted),
        "entropy": Mean.of(entropy, counted),
        "clipped_share": Mean.of(clipped, counted.sum(-1)),
    }


def dense_loss(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    batch: Batch,
    keys: Key[Array, "B"],
    own_rewards: OwnRewards | None,
) -> Array:
    """Returns the ranking loss during GRPO: the reward for a real purchase, with no sampling.

    The ranking head chooses a single item, so its expected reward can be summed and not sampled.
    """

    def of_rows(batch: Batch, keys: Key[Array, "B"]) -> Means:
        # A frozen encoder has nothing to overfit, and with no dropout it is run only once.
        drop = Dropout() if config.decoder_only else Dropout(spec.config.dropout, keys)
        policy = spec.bind(params)
        head = policy.purchase_head(policy.encode(batch.history, drop), drop)
        terms = {"loss": purchase_loss(spec, head, batch, config.intent_focus)}
        if own_rewards:
            terms["reward"] = expected_reward(spec, head, batch, own_rewards)
        return terms

    terms = shares(in_microbatches(of_rows, config.microbatches, batch, keys))
    return terms["loss"] - terms.get("reward", 0)


def make_grpo_step(
    spec: PolicySpec, config: GrpoConfig, mesh: Mesh, own_rewards: OwnRewards | None = None
) -> CompiledStep:
    """Builds the jitted GRPO step, whose last argument is the frozen reference policy's weights."""
    if not (fresh := config.updates_per_batch == 1):
        # States that are computed again may round to other bfloat16 values than the sampler's.
        policy = dataclasses.replace(spec.config, dtype=spec.dtype.name)  # type: ignore[arg-type]
        spec = dataclasses.replace(spec, config=policy)
    for_the_list = own_rewards.on_items() if own_rewards and spec.traits.steering else own_rewards
    can_move_the_list = spec.traits.purchase_head and (for_the_list or not config.decoder_only)

    def step(
        rates: Rates, state: TrainState, batch: Batch, items: ItemInputs, reference: Params
    ) -> tuple[TrainState, Metrics]:
        keys, offset = row_keys(state.step_key(), len(batch.target)), items.offset(state.step)
        old, frozen = with_offset(state.params, offset), with_offset(reference, offset)
        optimiser, fixed = make_optimiser(rates, spec.traits), {REWARD_VALUES}
        if config.decoder_only:  # With the very same arrays, the encoder is run once for both.
            fixed = old.keys() - {*spec.network.decoder_weights, STEERING}
            frozen |= {name: old[name] for name in fixed & frozen.keys()}
        negatives = None
        if items.chances is not None:
            key = jax.random.fold_in(state.step_key(), NO_ROW)
            negatives = Negatives.draw(key, spec.tokens, config.negatives, items.chances)
        rollout, sampled = roll_out(
            spec, config, old, frozen, batch, keys, own_rewards, negatives, rates.distinct_share
        )

        def loss(params: Params) -> tuple[Array, Metrics]:
            params = with_offset(params, offset)
            value, metrics = grpo_loss(spec, config, params, rollout, negatives, fresh=fresh)
            if can_move_the_list and config.intent_weight:
                # The numbers below group_size seeded the samples, so dropout takes the next one.
                unused = fold_each(keys, jnp.int32(config.group_size))
                metrics["loss/intent"] = dense_loss(
                    spec, config, params, batch, unused, for_the_list
                )
                value += config.intent_weight * metrics["loss/intent"]
            return value, metrics

        if fresh:  # Outside a loop, the encoder's pass is shared with the sampler's.
            state, updates = descend(state, loss, optimiser, fixed)
        else:
            state, updates = lax.scan(
                lambda state, _: descend(state, loss, optimiser, fixed),
                state,
                length=config.updates_per_batch,
            )
        metrics = summed(sampled) | jax.tree.map(jnp.mean, updates)
        return state._replace(step=state.step + 1), metrics

    return compiled_step(step, mesh, config)
