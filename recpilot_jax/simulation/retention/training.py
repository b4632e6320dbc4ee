"""Trains a model for shopper retention: first supervised, and then by GRPO in the simulator."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.errors import Diverged
from recpilot_jax.evaluation.metrics import ndcg
from recpilot_jax.kernels.head import WORD
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.mesh import TABLE
from recpilot_jax.model.artefact import as_params, flatten, spec_of
from recpilot_jax.model.bundle import Model
from recpilot_jax.model.runner import SHORT_HISTORY
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import REWARD_VALUES
from recpilot_jax.run.fit import fit
from recpilot_jax.run.rewards.user_rewards import steering_by
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.recommenders.outside import ExportedPolicy
from recpilot_jax.simulation.retention.step import Frozen, ShopperBatch, VisitGrpo
from recpilot_jax.simulation.shoppers.base import EMPTY, Compiled
from recpilot_jax.simulation.studies import measures
from recpilot_jax.simulation.world import Part, World
from recpilot_jax.storage.paths import Location

_SETTINGS = {
    "RunConfig.refit": False,
    "DataConfig.split": "last_purchase",
    # The run's own test is kept small, since the study tests the model itself.
    "EvaluationConfig.test_users": 64,
    "EvaluationConfig.ease_items": 0,
}
RECIPE = GrpoConfig(
    steps=200,
    learning_rate=3e-4,
    weight_decay=0.0,
    group_size=32,
    temperature=0.5,
    kl_weight=0.2,
    scales_advantages=False,
)
UNTRAINED = TABLE, COUNTS, COVISITS, COVISIT_WEIGHT, REWARD_VALUES
"""The weights that GRPO on visits leaves fixed, besides the decoder's, which ranking never uses."""
MOST_MEMBERS, VALIDATIONS, VISITS_TO_VALIDATE = 4096, 10, 8
ALLOWED_LOSS = 0.015
"""The relative drop in validation NDCG@10 that GRPO may cause. The test's drop may be larger."""
TIGHTER, LOOSER = 2.0, 0.6
"""KL weight multipliers: after validation NDCG drops more than `ALLOWED_LOSS`, and otherwise."""


def supervised_export(context: StudyContext) -> Location:
    """Trains a supervised model on the recommenders' split, or resumes, and returns its export."""
    world, history, layout = context.world, context.history, context.world.layout
    sessions = "day" if context.is_shop or layout.sessions == "column" else layout.sessions
    options: dict[str, Any] = {"sessions": sessions, "time_zone": layout.time_zone}
    options |= {} if layout.action else {"columns": {"action": ""}}
    key = hashlib.sha256(repr((options, world.seed, world.user_ids, world.item_ids)).encode())
    key.update(np.concatenate(history[:4]).tobytes())
    folder = context.out / f"cache/supervised-{key.hexdigest()[:16]}"
    context.say("Training the supervised policy.")
    context.write_log(log := folder.with_suffix(".parquet"), history)
    run = fit(
        DataInput(log, options=ReadOptions.from_keywords(options)),
        folder,
        gin_files=["sl.gin"],
        settings=_SETTINGS | {"SEED": world.seed},
        data_settings={},
        rewards={},
        init_from=None,
        progress=False,
    )
    return run.folder / "export"


def with_original_format(model: Model, world: World) -> Model:
    """Relabels a model trained on the study's rewritten log to read the original log's columns."""
    layout = dataclasses.replace(world.layout, features=(), sessions=model.card.format.sessions)
    card = dataclasses.replace(model.card, format=layout, made_up_data=world.is_made_up)
    return model._replace(card=card)


class ValidationPoint(NamedTuple):
    """The mean simulated visit reward and the validation NDCG@10 at one GRPO step."""

    step: int
    reward: float
    ndcg: float


def train_on_visits(
    context: StudyContext, start: Model, policy: ExportedPolicy, shoppers: Compiled
) -> tuple[Model, list[ValidationPoint]]:
    """Fine-tunes `start` by GRPO on visits, and returns the best model and every validation.

    The best has the highest reward among those that lose at most `ALLOWED_LOSS` of NDCG@10.
    `policy` is the same model as `start`, loaded as a recommender, and builds the inputs.
    """
    world, card = context.world, start.card
    config = dataclasses.replace(RECIPE, steps=context.steps or RECIPE.steps)
    spec = spec_of(card, jax.default_backend())
    model = _with_prices(start, world, spec)
    reference = as_params(model.weights, card.candidates.follower_weight)
    numbers = [world.item_numbers.get(item, EMPTY) for item in model.item_ids]
    items = [EMPTY] * card.tokens.first_item + numbers
    fixed = jax.device_put(Frozen(reference, shoppers.people, np.array(items)))
    grpo = VisitGrpo(spec, config, context.layout, shoppers.play)
    batches = _batches(context, policy)
    truth = measures.truth(context, world.parts[Part.VALIDATION], context.history)
    wanted = [truth[row] for batch in batches for row in batch.rows.tolist()]
    key, rng = jax.random.key(world.seed), np.random.default_rng(world.seed)

    def validated(step: int, params: Params) -> ValidationPoint:
        keys = jax.random.split(jax.random.fold_in(key, 0), (len(batches), VISITS_TO_VALIDATE))
        found = [grpo.validate(params, fixed, *x) for x in zip(batches, keys, strict=True)]
        rewards, ranked = (np.concatenate(x) for x in zip(*found, strict=True))
        accuracy = np.nan_to_num(np.nanmean(measures.scored(ndcg, ranked, wanted, 10)))
        point = ValidationPoint(step, float(rewards.mean()), float(accuracy))
        context.say(f"Step {step}: reward {point.reward:.3f}, validation NDCG@10 {point.ndcg:.4f}.")
        return point

    untrained = *UNTRAINED, *spec.network.decoder_weights
    params = best = {name: x for name, x in fixed.reference.items() if name not in untrained}
    state, points = grpo.optimiser.init(params), [kept := validated(0, params)]
    kl_weight = config.kl_weight
    for step in range(1, config.length + 1):
        batch, step_key = batches[int(rng.integers(len(batches)))], jax.random.fold_in(key, step)
        params, state = grpo.step(params, state, fixed, batch, step_key, kl_weight)
        if step % max(config.length // VALIDATIONS, 1) and step < config.length:
            continue
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(params)):
            raise Diverged(f"Training in the simulator diverged by step {step}.")
        points.append(point := validated(step, params))
        is_accurate = point.ndcg >= (1 - ALLOWED_LOSS) * points[0].ndcg
        kl_weight *= LOOSER if is_accurate else TIGHTER
        if is_accurate and point.reward > kept.reward:
            best, kept = params, point
    if not kept.step:
        return start, points
    card = dataclasses.replace(model.card, stage="grpo", step=kept.step, validation_ndcg=kept.ndcg)
    return model._replace(card=card, weights=model.weights | flatten(best)), points


def _batches(context: StudyContext, policy: ExportedPolicy) -> Sequence[ShopperBatch]:
    """Batches a sample of the simulated shoppers, padding the last batch with the first ones."""
    requests = measures.requests(context, 10, context.history, context.history)
    rows = np.random.default_rng(context.world.seed).permutation(len(requests))[:MOST_MEMBERS]
    is_short = np.bincount(context.history.user).max() < SHORT_HISTORY
    length = min(SHORT_HISTORY if is_short else 4096, policy.card.policy.history_length)
    batches = []
    for some in np.resize(rows, (-(-len(rows) // WORD), WORD)):
        columns, barred = policy.inputs([requests[row] for row in some], length)
        batches.append(ShopperBatch(some, OrderedHistory(*columns), barred))
    return batches


def _with_prices(model: Model, world: World, spec: PolicySpec) -> Model:
    """Adds a trainable weight on price, starting at 0, so that the model can favour dear items."""
    if model.card.rewards or not (world.price_list and world.price_list.source):
        return model
    about, numbers = SteeredBy("price", 1.0, "item"), world.item_numbers
    prices = np.append(world.price_list.prices, np.median(world.price_list.prices))
    values = prices[[numbers.get(item, -1) for item in model.item_ids]]
    card = dataclasses.replace(model.card, rewards=(about,))
    return model._replace(
        card=card, weights=model.weights | flatten(steering_by([(about, values)], spec))
    )
