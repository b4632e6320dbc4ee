"""The loop that trains in the simulator, and keeps the checkpoint that validation allows."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from recpilot_jax.errors import Diverged
from recpilot_jax.kernels.head import WORD
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.mesh import TABLE
from recpilot_jax.model.artefact import as_params, flatten, spec_of
from recpilot_jax.model.bundle import Model
from recpilot_jax.model.runner import SHORT_HISTORY
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.steering import REWARD_VALUES
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.recommenders.outside import Policy
from recpilot_jax.simulation.retention.start import with_prices
from recpilot_jax.simulation.retention.step import Fixed, VisitGrpo, Visitors
from recpilot_jax.simulation.shoppers.base import EMPTY, Compiled
from recpilot_jax.simulation.studies import measures
from recpilot_jax.simulation.world import Part

RECIPE = GrpoConfig(
    steps=200,
    learning_rate=3e-4,
    weight_decay=0.0,
    group_size=32,
    temperature=0.5,
    kl_weight=0.2,
    scales_advantages=False,
)
UNTRAINED = TABLE, COVISITS, COVISIT_WEIGHT, REWARD_VALUES
"""These weights stay fixed, and so do the decoder's, which play no part in a list."""
MOST_MEMBERS, VALIDATIONS, LUCKS = 4096, 10, 8
ALLOWED_LOSS = 0.015
"""A checkpoint may lose this share of validation NDCG@10. The test's loss may be more."""
TIGHTER, LOOSER = 2.0, 0.6
"""The KL weight's factor after a checkpoint that loses more than that, and after any other."""


class Checkpoint(NamedTuple):
    """The figures of one validation. The reward is for one visit by the shoppers who train it."""

    step: int
    reward: float
    ndcg: float


def train_on_visits(
    context: StudyContext, start: Model, policy: Policy, shoppers: Compiled
) -> tuple[Model, list[Checkpoint]]:
    """Returns the model with the best reward among those that stay accurate, and every checkpoint.

    `policy` is `start` as a recommender.
    """
    world, card = context.world, start.card
    config = dataclasses.replace(RECIPE, steps=context.steps or RECIPE.steps)
    spec = spec_of(card, jax.default_backend())
    model = with_prices(start, world, spec)
    reference = as_params(model.weights, card.candidates.follower_weight)
    items = [EMPTY] * card.tokens.first_item + [
        world.item_numbers.get(x, EMPTY) for x in model.item_ids
    ]
    fixed = jax.device_put(Fixed(reference, shoppers.people, np.array(items)))
    grpo, batches = (
        VisitGrpo(spec, config, context.layout, shoppers.play),
        _batches(context, policy),
    )
    wanted = measures.truth(context, world.parts[Part.VALIDATION], context.history)
    key, chance = jax.random.key(world.seed), np.random.default_rng(world.seed)

    def validated(step: int, own: Params) -> Checkpoint:
        lucks = jax.random.split(jax.random.fold_in(key, 0), (len(batches), LUCKS))
        found = [grpo.validate(own, fixed, *x) for x in zip(batches, lucks, strict=True)]
        rewards, ranked = (np.concatenate(x) for x in zip(*found, strict=True))
        ndcg = measures.ndcg(
            ranked, [wanted[row] for batch in batches for row in batch.rows.tolist()]
        )
        point = Checkpoint(step, float(rewards.mean()), float(np.nan_to_num(np.nanmean(ndcg))))
        context.say(f"Step {step}: reward {point.reward:.3f}, validation NDCG@10 {point.ndcg:.4f}.")
        return point

    untrained = *UNTRAINED, *spec.network.decoder_weights
    own = best = {name: x for name, x in fixed.reference.items() if name not in untrained}
    state, points = grpo.optimiser.init(own), [kept := validated(0, own)]
    kl_weight = config.kl_weight
    for step in range(1, config.length + 1):
        batch, luck = batches[int(chance.integers(len(batches)))], jax.random.fold_in(key, step)
        own, state = grpo.step(own, state, fixed, batch, luck, kl_weight)
        if step % max(config.length // VALIDATIONS, 1) and step < config.length:
            continue
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(own)):
            raise Diverged(f"Training in the simulator diverged by step {step}.")
        points.append(point := validated(step, own))
        is_accurate = point.ndcg >= (1 - ALLOWED_LOSS) * points[0].ndcg
        kl_weight *= LOOSER if is_accurate else TIGHTER
        if is_accurate and point.reward > kept.reward:
            best, kept = own, point
    if not kept.step:
        return start, points
    card = dataclasses.replace(model.card, stage="grpo", step=kept.step, validation_ndcg=kept.ndcg)
    return model._replace(card=card, weights=model.weights | flatten(best)), points


def _batches(context: StudyContext, policy: Policy) -> Sequence[Visitors]:
    """Deals a sample of the members into batches. The first few fill the last one."""
    requests = measures.requests(context, 10, context.history, context.history)
    rows = np.random.default_rng(context.world.seed).permutation(len(requests))[:MOST_MEMBERS]
    is_short = np.bincount(context.history.user).max() < SHORT_HISTORY
    length = min(SHORT_HISTORY if is_short else 4096, policy.card.policy.history_length)
    batches = []
    for some in np.resize(rows, (-(-len(rows) // WORD), WORD)):
        columns, barred = policy.inputs([requests[row] for row in some], length)
        batches.append(Visitors(some, OrderedHistory(*columns), barred))
    return batches
