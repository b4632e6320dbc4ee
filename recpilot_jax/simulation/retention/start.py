"""Trains the supervised model that the retention study then fine-tunes in the simulator."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.model.bundle import Model
from recpilot_jax.run.fit import fit
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.world import World
from recpilot_jax.storage.paths import Location

_SETTINGS = {
    "RunConfig.refit": False,
    "DataConfig.split": "last_purchase",
    # The run's own test is kept small, since the study tests the model itself.
    "EvaluationConfig.test_users": 64,
    "EvaluationConfig.ease_items": 0,
}


def supervised_export(context: StudyContext) -> Location:
    """Trains the default network on the recommenders' part of the log, resuming any earlier run."""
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
    """Makes a model that was trained on the study's copy of the log read the original's format."""
    layout = dataclasses.replace(world.layout, features=(), sessions=model.card.format.sessions)
    card = dataclasses.replace(model.card, format=layout, made_up_data=world.is_made_up)
    return model._replace(card=card)
