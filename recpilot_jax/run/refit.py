"""The refit: the tested model is trained again on every session, to give the model to serve.

The refit is a run of its own inside the run folder, so it resumes as any run does.
"""

import dataclasses
import hashlib
import math
from typing import Any, NamedTuple

from recpilot_jax.data.packing import packed_tokens
from recpilot_jax.data.store import CATALOGUE
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.model.bundle import require_room
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run
from recpilot_jax.run.setup.count_weights import CountCache
from recpilot_jax.run.setup.initial_weights import InitialWeights, make_initial_weights
from recpilot_jax.run.setup.warm_start import Earlier, warm_started
from recpilot_jax.storage import migrations
from recpilot_jax.storage.files import read_manifest, remove_folder, write_json
from recpilot_jax.storage.paths import Location

VERSION = 1
FINAL, REFIT, PLAN = "final", "refit", "plan.json"


class Refit(NamedTuple):
    """A pending retraining on all sessions, and its `plan.json`, which has its settings' hash."""

    run: Run
    plan: dict[str, Any]

    def mark_exported(self, check: dict[str, float] | None) -> None:
        """Records that the refit is exported, with `check`, its NDCG gain over the tested model."""
        write_json(self.run.folder / PLAN, self.plan | {"exported": True, "check": check})


def stored_check(run_folder: Location) -> dict[str, float] | None:
    """Returns the stored NDCG gain of the refit on all sessions over the tested model, if any."""
    return read_manifest(run_folder / REFIT / PLAN, VERSION, "a refit").get("check")


def why_no_refit(run: Run) -> str | None:
    config = run.config
    reasons = {
        "RunConfig.refit is False": not config.refit,
        f"the {config.policy.network} network is not refitted": not run.spec.traits.packed,
        "the export has learnt from every session": not config.data.holds_out,
        "the log has a split of its own": bool(run.dataset.format.split),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def pending_refit(run: Run, results: dict[str, Any], most_steps: int | None) -> Refit | None:
    """Returns the refit on all sessions to train or resume, or None if its export is current.

    All hosts call it. `most_steps` is the number of supervised steps that the user set, if any.
    """
    dataset, folder = run.dataset.with_everything(), run.folder / REFIT
    growth = packed_tokens(dataset) / packed_tokens(run.dataset)
    config = dataclasses.replace(
        _recipe(run.config, results, growth, most_steps), data=dataset.config
    )
    run.text.clear()
    fresh: dict[str, Any] = {"init_from": None, "attribute_values": 0}
    fresh |= {"counts": CountCache(), "count_weights": results.get("count_weights")}
    refit = dataclasses.replace(run, folder=folder, config=config, dataset=dataset, **fresh)
    plan = {"version": VERSION, "recipe": _digest(run, refit), "exported": False}

    def begin() -> int | None:
        stored = {}
        if (folder / PLAN).exists():
            stored = read_manifest(folder / PLAN, VERSION, "a refit")
            stored.pop("check", None)
        if stored == plan | {"exported": True} and (run.folder / FINAL).exists():
            return None
        require_room(run.folder / FINAL)
        if stored.get("recipe") != plan["recipe"]:
            remove_folder(folder, PLAN)
            earlier = (
                Earlier.within(InitialWeights.read(run.folder), run.dataset)
                if run.init_from
                else None
            )
            warm_started(make_initial_weights(refit), earlier, refit).write(folder)
        write_json(folder / PLAN, plan)
        return InitialWeights.read(folder).attribute_values

    if (attribute_values := by_leader(begin)) is None:
        return None
    return Refit(dataclasses.replace(refit, attribute_values=attribute_values), plan)


def _recipe(
    config: RunConfig, results: dict[str, Any], growth: float, most_steps: int | None
) -> RunConfig:
    """Returns a config that trains on `growth` times the data for the tested model's epochs."""
    reached = results["validation"]
    steps = min(math.ceil(reached["sl"]["step"] * growth), most_steps or math.inf)
    grpo_steps = reached["grpo"]["step"] if results["best"] == "grpo" else 0
    return dataclasses.replace(
        config,
        sl=dataclasses.replace(config.sl, steps=int(steps), patience=0),
        grpo=dataclasses.replace(config.grpo, steps=grpo_steps),
        candidates=dataclasses.replace(
            config.candidates, follower_weight=results["follower_weight"]
        ),
    )


def _digest(run: Run, refit: Run) -> str:
    """Hashes the settings and data that the model refitted on all sessions depends on."""
    config = refit.config
    grpo = config.grpo if config.grpo.length else None
    settings = config.seed, config.policy, config.sl, grpo, config.candidates, run.dataset.format
    recipe = repr((settings, run.dataset.fingerprint, run.init_from))
    digest = hashlib.sha256(migrations.refit_recipe(recipe).encode())
    digest.update(run.dataset.format.unlisted_items.encode())
    if refit.count_weights:
        digest.update(repr(refit.count_weights).encode() + run.dataset.vectors_digest())
    if (catalogue := run.dataset.local / CATALOGUE).exists():
        digest.update(catalogue.read_bytes())
    return digest.hexdigest()
