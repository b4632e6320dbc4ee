"""The supervised policy from which training in the simulator starts."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import Model
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.fit import fit
from recpilot_jax.run.rewards.user_rewards import steering_by
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.logs import write_log
from recpilot_jax.simulation.world import World
from recpilot_jax.storage.paths import Location

_SETTINGS = {
    "RunConfig.refit": False,
    "DataConfig.split": "last_purchase",
    # The study has a test of its own.
    "EvaluationConfig.test_users": 64,
    "EvaluationConfig.ease_items": 0,
}


def supervised_export(context: StudyContext) -> Location:
    """Trains the default policy on the recommenders' part, or goes on with an earlier try."""
    world, history, layout = context.world, context.history, context.world.layout
    sessions = "day" if context.is_shop or layout.sessions == "column" else layout.sessions
    options: dict[str, Any] = {"sessions": sessions, "time_zone": layout.time_zone}
    options |= {} if layout.action else {"columns": {"action": ""}}
    key = hashlib.sha256(repr((options, world.seed, world.user_ids, world.item_ids)).encode())
    key.update(np.concatenate(history[:4]).tobytes())
    folder = context.out / f"cache/supervised-{key.hexdigest()[:16]}"
    context.say("Training the supervised policy.")
    write_log(log := folder.with_suffix(".parquet"), world, history)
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


def for_the_shops_log(model: Model, world: World) -> Model:
    """Makes a policy that was trained on the history read the log that the history came from."""
    layout = dataclasses.replace(world.layout, features=(), sessions=model.card.format.sessions)
    card = dataclasses.replace(model.card, format=layout, made_up_data=world.is_made_up)
    return model._replace(card=card)


def with_prices(model: Model, world: World, spec: PolicySpec) -> Model:
    """Gives the policy steering by price, at zero, since it cannot otherwise tell what pays."""
    if model.card.rewards or not (world.price_list and world.price_list.source):
        return model
    about, numbers = SteeredBy("price", 1.0, "item"), world.item_numbers
    prices = np.append(world.price_list.prices, np.median(world.price_list.prices))
    values = prices[[numbers.get(item, -1) for item in model.item_ids]]
    card = dataclasses.replace(model.card, rewards=(about,))
    return model._replace(
        card=card, weights=model.weights | flatten(steering_by([(about, values)], spec))
    )
