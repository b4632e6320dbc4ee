"""Opens a run folder for training: a new run, or an earlier one that fits the given settings."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from recpilot_jax.data.prepare import ProgressCallback, Source, quiet
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.evaluation.count_fitting import NamedWeights, by_name
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE
from recpilot_jax.learner.checkpoints import require_reachable
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.learner.own_rewards import RewardFunction
from recpilot_jax.model.bundle import read_model, require_room
from recpilot_jax.model.learnt import RECORDS
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.run.config import RunConfig, changes
from recpilot_jax.run.folder import Run
from recpilot_jax.run.manifest import MANIFEST, Manifest
from recpilot_jax.run.refit import FINAL, REFIT, why_no_refit
from recpilot_jax.run.setup.checks import checked
from recpilot_jax.run.setup.count_weights import first_weights
from recpilot_jax.run.setup.gin_config import SIZES, GinSettings, settings_of
from recpilot_jax.run.setup.initial_weights import INITIAL_WEIGHTS_FILE, make_initial_weights
from recpilot_jax.run.setup.kernel_choice import (
    KERNELS_FILE,
    building_native_kernels,
    kept_kernels,
    require_usable,
)
from recpilot_jax.run.setup.lock import run_lock, scratch_for
from recpilot_jax.run.setup.resuming import ELSEWHERE, resumed
from recpilot_jax.run.setup.run_data import moved_in, prepared
from recpilot_jax.run.setup.warm_start import Earlier, warm_started
from recpilot_jax.storage.paths import Location, locate

OUTPUTS = (
    *("checkpoints", "export", "metrics.jsonl", FINAL, REFIT, RECORDS),
    *("results.json", "summary.html", "config.gin", INITIAL_WEIGHTS_FILE, KERNELS_FILE, RANKS_FILE),
)
_INPUTS = (MANIFEST, "data", "demo_shop/log.csv", "demo_shop/items.csv")
_WARM_START = *SIZES, "history_length"
COUNTING = "Counting the items' initial embeddings"


def stored_settings(folder: Location, init_from: str | None, asked: GinSettings) -> dict[str, Any]:
    """Returns as gin settings the network of the run in `folder`, or of the model `init_from`.

    A warm start also sets the network's sizes.
    """
    if manifest := Manifest.find(folder):
        return settings_of(
            manifest.config.policy, ["network", *_WARM_START * bool(manifest.init_from)]
        )
    if init_from is None:
        return {}
    policy = read_model(locate(init_from)).card.policy
    require(
        policy.network in BUILT_IN or asked.names_a_network,
        f"{init_from} holds the network {policy.network!r:.100}, and a module that only an export "
        "names is never imported. Name that network in PolicyConfig.network.",
    )
    return settings_of(policy, ["network", *_WARM_START])


@contextlib.contextmanager
def create_or_resume(
    folder: Location,
    data: Source | Dataset | None,
    config: RunConfig,
    report: ProgressCallback = quiet,
    init_from: str | None = None,
    reward_functions: Mapping[str, RewardFunction] | None = None,
) -> Iterator[tuple[Run, list[str]]]:
    """Yields a new or resumed run, and a sentence for each setting that has changed.

    With no `data`, the synthetic demo data is used. Until every check has passed, nothing is
    written but the lock and a scratch folder.
    """
    require(not folder.is_file(), f"{folder} is a file. {ELSEWHERE}")
    require_usable(config.kernels, config.policy.arithmetic)
    require_reachable(folder / "checkpoints")
    make_mesh(item_shards=config.item_shards)
    with run_lock(folder, (*OUTPUTS, *_INPUTS), report):
        old, start = Manifest.find(folder), None
        with scratch_for(folder) as scratch:
            dataset = prepared(data, config, folder, scratch, report)
            config = _resolved(config, dataset, old)
            functions = reward_functions or {}
            run = checked(Run(folder, config, dataset, init_from, reward_functions=functions))
            run = resumed(run, old) if old else _created(run)
            for name in ["export"] if why_no_refit(run) else ["export", FINAL]:
                require_room(folder / name)
            if not run.checkpoints.progress():
                report(COUNTING, 0.95)
                earlier = Earlier.named_by(run, init_from) if init_from is not None else None
                with building_native_kernels(config):
                    run = dataclasses.replace(run, count_weights=_count_weights(run, earlier))
                    start = warm_started(make_initial_weights(run), earlier, run)
                run = dataclasses.replace(run, attribute_values=start.attribute_values)
                del earlier
            run = dataclasses.replace(moved_in(run, scratch), kernels=kept_kernels(folder, config))
        run.write_manifest()
        if start:
            start.write(folder)
        # This frame lasts for the whole run, and the weights are several times the table's size.
        del start, dataset
        yield run, list(changes(old.config, config).values()) if old else []


def _resolved(config: RunConfig, dataset: Dataset, old: Manifest | None) -> RunConfig:
    """Resolves the settings that are None. A resumed run keeps its batch sizes on any devices."""
    if old:
        config = config.as_resumed(old.config)
        if dataset.summary.get("erased"):
            config = config.as_sized_before(old.config)
        # With rewards, None would mean "grpo", and so contradict a run that has kept its best.
        if old.config.keeps == "best" and old.config.grpo.own_rewards:
            config = dataclasses.replace(config, keeps=config.keeps or "best")
    return config.for_data(dataset, jax.device_count() * (jax.default_backend() != "cpu"))


def _count_weights(run: Run, earlier: Earlier | None) -> NamedWeights | None:
    """Returns the first weights of any counts. With no validation, a warm start keeps its own."""
    if not run.config.asks_for_counts:
        return None
    if earlier and earlier.count_weights is not None and not run.config.data.holds_out:
        return by_name(earlier.count_weights)
    return by_name(first_weights(run.dataset, run.counted))


def _created(run: Run) -> Run:
    taken = [name for name in OUTPUTS if (run.folder / name).exists()]
    require(
        not taken,
        f"{run.folder} is not a run folder, and a run would overwrite its "
        f"{', '.join(taken)}. {ELSEWHERE}",
    )
    return run
