"""Creating a run, or resuming an earlier one if what is asked for fits it."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data import diagnostics, store
from recpilot_jax.data.demo_shop import write_demo_shop
from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.prepare import ProgressCallback, Source, prepare, quiet
from recpilot_jax.data.reading.formats import LogFormat, named_format
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.summary import HOLD_NOTHING_OUT
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE
from recpilot_jax.learner.checkpoints import require_reachable
from recpilot_jax.learner.config import STAGE_NAMES, GrpoConfig, SupervisedConfig
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.learner.own_rewards import RewardFunction
from recpilot_jax.learner.progress import Progress
from recpilot_jax.learner.reward_trials import reward_fingerprint
from recpilot_jax.model.bundle import read_model, require_room
from recpilot_jax.model.learnt import RECORDS, read_learnt
from recpilot_jax.run.config import KeptNetwork, RunConfig, changes
from recpilot_jax.run.folder import MANIFEST, VERSION, Run
from recpilot_jax.run.initial_weights import INITIAL_WEIGHTS_FILE, Earlier, make_initial_weights
from recpilot_jax.run.kernel_choice import KERNELS_FILE, building_native_kernels, require_usable
from recpilot_jax.run.lock import run_lock, scratch_for
from recpilot_jax.run.refit import FINAL, REFIT, why_no_refit
from recpilot_jax.run.user_rewards import reward_items
from recpilot_jax.storage import migrations
from recpilot_jax.storage.files import names_in, read_manifest, replacing
from recpilot_jax.storage.paths import Location, locate

OUTPUTS = (
    *("checkpoints", "export", "metrics.jsonl", FINAL, REFIT, RECORDS),
    *("results.json", "summary.html", "config.gin", INITIAL_WEIGHTS_FILE, KERNELS_FILE, RANKS_FILE),
)
_INPUTS = (MANIFEST, "data", "demo_shop/log.csv", "demo_shop/items.csv")
_SIZES = "width", "mlp_width", "heads", "head_width", "encoder_layers", "decoder_layers"
_SHAPES_WEIGHTS = *_SIZES, "copy_head", "causal"
COUNTING = "Counting the items' initial embeddings"
_ELSEWHERE = "Name another run folder (--run_dir)."


def network_to_keep(folder: Location, init_from: str | None) -> KeptNetwork | None:
    """Returns the network of the run in the folder, or else of the export that it starts from."""
    if (folder / MANIFEST).is_file():
        manifest = read_manifest(folder / MANIFEST, VERSION, "a run folder")
        policy, init_from = RunConfig.from_dict(manifest["config"]).policy, manifest["init_from"]
    elif init_from is not None:
        policy = read_model(locate(init_from)).card.policy
    else:
        return None
    sizes = {name: getattr(policy, name) for name in _SIZES} if init_from else {}
    return KeptNetwork(policy.network, sizes)


@contextlib.contextmanager
def create_or_resume(
    folder: Location,
    data: Source | Dataset | None,
    config: RunConfig,
    report: ProgressCallback = quiet,
    init_from: str | None = None,
    reward_functions: Mapping[str, RewardFunction] | None = None,
) -> Iterator[tuple[Run, list[str]]]:
    """Creates a run, or resumes the one in the folder. No data means the demo shop.

    Also yields the settings that have changed. Until every check has passed, nothing is written
    but the lock and a scratch folder.
    """
    require(not folder.is_file(), f"{folder} is a file. {_ELSEWHERE}")
    require_usable(config.kernels, config.policy.arithmetic)
    require_reachable(folder / "checkpoints")
    make_mesh(item_shards=config.item_shards)
    with run_lock(folder, (*OUTPUTS, *_INPUTS), report):
        with scratch_for(folder) as scratch:
            dataset = _prepared(data, config, folder, scratch, report)
            _require_trainable(dataset)
            _require_readable(dataset, config)
            run = Run(folder, _settled(config, dataset, folder), dataset, init_from)
            _check_rewards(run, reward_functions or {})
            if column := config.evaluation.price_column:
                find_prices(dataset.catalogue(), column)
            if config.seqio_task:
                from recpilot_jax.interop.seqio_source import task_batches

                next(task_batches(config.seqio_task, run.spec, True, config.sl.histories, 0))
            changed = _resume(run) if (folder / MANIFEST).exists() else _create(run)
            require_room(folder / "export")
            if not why_no_refit(run):
                require_room(folder / FINAL)
            start = None
            if not run.checkpoints.progress():
                report(COUNTING, 0.95)
                run.attribute_values, earlier = 0, _earlier_model(run)
                with building_native_kernels(config):
                    start = make_initial_weights(
                        dataset, run.spec, run.config, lambda: run.text, earlier
                    )
                run.attribute_values = start.attribute_values
            _move_in(run, scratch)
        run.write_manifest()
        if start:
            start.write(folder)
        # This frame lasts for the whole run. The weights are several times the table's size, and
        # the run has mapped its data again, from where that was moved to.
        del start, dataset
        yield run, changed


def _settled(config: RunConfig, dataset: Dataset, folder: Location) -> RunConfig:
    """Settles what the config leaves open. A run keeps its batch sizes on any other devices."""
    if (folder / MANIFEST).exists():
        manifest = read_manifest(folder / MANIFEST, VERSION, "a run folder")
        old = RunConfig.from_dict(manifest["config"])
        config = config.with_batch_sizes(old.sl.histories, old.grpo.histories)
        # In the first release a run with rewards kept the best unless told otherwise.
        if old.keeps == "best" and old.grpo.own_rewards and not old.policy.causal:
            config = dataclasses.replace(config, keeps=config.keeps or old.keeps)
    return config.for_data(dataset, jax.device_count() * (jax.default_backend() != "cpu"))


def _prepared(
    data: Source | Dataset | None,
    config: RunConfig,
    folder: Location,
    scratch: Path,
    report: ProgressCallback,
) -> Dataset:
    if isinstance(data, Dataset):
        require(
            config.data.holds_out or not data.config.holds_out,
            f"{data.folder} holds sessions out. To train on them all, give data/everything.gin to "
            "`prepare` too, or give `train` the log.",
        )
        return data
    source, asked = data or write_demo_shop(scratch / "demo_shop"), config.data
    if store.MANIFEST in names_in(folder / "data"):
        earlier = Dataset(folder / "data")
        if (folder / MANIFEST).exists():
            source = dataclasses.replace(
                source, layout=_as_first_read(source.layout, earlier.format)
            )
            asked = dataclasses.replace(asked, split=asked.split or earlier.config.split)
        is_alike = asked.split in (None, earlier.config.split)
        if is_alike and earlier.source and earlier.source == source.digest(asked):
            return earlier
    return prepare(source, scratch / "data", asked, report)


def _as_first_read(layout: LogFormat, stored: LogFormat) -> LogFormat:
    """Returns the layout with a run's own value for each default that has since changed."""
    default = named_format(layout.name)
    names = migrations.kept_by_a_run(stored.as_stored()) if layout.name == stored.name else ()
    kept = (name for name in names if getattr(layout, name) == getattr(default, name))
    return dataclasses.replace(layout, **{name: getattr(stored, name) for name in kept})


def _require_trainable(dataset: Dataset) -> None:
    training = len(dataset.training_sessions(browsing=False))
    validation, test = (len(dataset.sessions(role)) for role in (Role.VALIDATION, Role.TEST))
    needs = "users who buy in at least three sessions"
    if "cuts" in dataset.summary:
        needs = "sessions that buy, in each part of the split by time"
    if dataset.config.in_session:
        needs = "sessions with a step before their purchase, in each part of the split by time"
    opening = "The log is too small to train on."
    if days := dataset.config.holdout_days:
        last = dataset.summary["last_time"][:10]
        opening = f"The log cannot be split at {days} and {2 * days} days before its end, {last}."
        needs = "purchases in each of the three parts"
    advice = [HOLD_NOTHING_OUT] * (dataset.config.holds_out and not dataset.format.split)
    require(
        training > 0 and (min(validation, test) > 0 or not dataset.config.holds_out),
        f"{opening} It has {training} training sessions that buy an item of the vocabulary, "
        f"{validation} for validation and {test} for the test, and needs some of each. "
        + " ".join([f"That takes {needs}.", *advice, *diagnostics.described(dataset.summary)]),
    )


def _require_readable(dataset: Dataset, config: RunConfig) -> None:
    """Refuses data that the run's network cannot learn from, and settings that it would ignore."""
    require(
        not (config.seqio_task and config.policy.causal),
        "The causal network trains on whole clickstreams, which a SeqIO Task does not hold. Give "
        "--gin_file=models/copy.gin.",
    )
    of_packed_rows = ("table_rate", "table_decay", "negatives")
    changed = changes(SupervisedConfig(), config.sl) | changes(GrpoConfig(), config.grpo)
    for what, is_used in (
        *((name, name.endswith(of_packed_rows)) for name in changed),
        ("--features", dataset.format.features),
        ("A test within sessions (DataConfig.in_session)", dataset.config.in_session),
    ):
        require(
            config.policy.causal or not is_used,
            f"{what} needs the causal network, and this run has the {config.policy.network} one.",
        )


def _check_rewards(run: Run, functions: Mapping[str, RewardFunction]) -> None:
    """Tries the user's rewards before any training, and fingerprints those given as functions."""
    run.reward_functions = functions
    if (own := run.own_rewards) and run.config.steered_by:
        run.steered_by = tuple(reward.about for reward in own.rewards)
    run.reward_fingerprints = {
        name: reward_fingerprint(function, reward_items(run.dataset), run.spec.grammar)
        for name, function in functions.items()
    }


def _require_same_rewards(run: Run, earlier: dict[str, list[float]]) -> None:
    for name in earlier.keys() & run.reward_fingerprints.keys():
        require(
            np.allclose(earlier[name], run.reward_fingerprints[name], rtol=1e-4),
            f"{run.folder} was trained when the reward {name} gave other values. {_ELSEWHERE}",
        )
    run.reward_fingerprints = earlier | run.reward_fingerprints


def _earlier_model(run: Run) -> Earlier | None:
    if run.init_from is None:
        return None
    model = read_model(locate(run.init_from))
    differing = changes(model.card.policy, run.config.policy)
    unfit = [text for name, text in differing.items() if name.partition(".")[2] in _SHAPES_WEIGHTS]
    if model.card.actions != run.dataset.actions:
        unfit.append(f"its actions are {model.card.actions} and this log's {run.dataset.actions}")
    if (features := model.card.format.features) != run.dataset.format.features:
        unfit.append(f"its --features are {', '.join(features) or 'none'}")
    if model.text and "catalogue" not in run.dataset.summary:
        unfit.append("it was trained with a catalogue, so give --items again")
    require(not unfit, f"The model {run.init_from} cannot be carried on: {'; '.join(unfit)}.")
    rows = dict.fromkeys(run.dataset.item_ids, 1)
    KnownIds(dict.fromkeys(model.item_ids), "--init_from").check(rows, "the log", least_known=0)
    return Earlier.of(model, read_learnt(locate(run.init_from), model.card))


def _create(run: Run) -> list[str]:
    taken = [name for name in OUTPUTS if (run.folder / name).exists()]
    require(
        not taken,
        f"{run.folder} is not a run folder, and a run would overwrite its "
        f"{', '.join(taken)}. {_ELSEWHERE}",
    )
    return []


def _resume(run: Run) -> list[str]:
    """Refuses a config that the run's training so far contradicts, and returns what changed."""
    manifest = read_manifest(run.folder / MANIFEST, VERSION, "a run folder")
    old, new = RunConfig.from_dict(manifest["config"]), run.config

    def refuse(what: str, differences: dict[str, str]) -> None:
        listed = "; ".join(differences.values())
        require(not differences, f"{run.folder} {what}: {listed}. {_ELSEWHERE}")

    if manifest["fingerprint"] != run.dataset.fingerprint:
        refuse("was made from other data", changes(old.data, new.data))
        raise RecPilotError(f"{run.folder} was made from other data. {_ELSEWHERE}")
    progress = run.checkpoints.progress() or Progress()
    run.attribute_values = manifest.get("attribute_values", 0)
    if progress.total_steps:
        refuse("holds another model", changes(old.policy, new.policy))
        refuse("was made with another seed", changes(old, dataclasses.replace(old, seed=new.seed)))
        if progress.steps["grpo"] or not new.grpo.steps:
            other_keeps = dataclasses.replace(old, keeps=new.keeps)
            refuse("keeps other checkpoints", changes(old, other_keeps))
        require(
            _resolved(run.init_from) in (None, _resolved(manifest["init_from"])),
            f"{run.folder} did not start from {run.init_from}. {_ELSEWHERE}",
        )
        run.init_from = manifest["init_from"]
        other_task = dataclasses.replace(old, seqio_task=new.seqio_task)
        refuse("was made from other data", changes(old, other_task))
    if progress.steps["grpo"]:
        _require_same_rewards(run, manifest.get("reward_fingerprints", {}))
        require(
            not new.policy.causal or list(old.grpo.own_rewards) == list(new.grpo.own_rewards),
            f"{run.folder} is steered by other rewards: {list(old.grpo.own_rewards)}. {_ELSEWHERE}",
        )
    for stage, settings in progress.settings.items():
        name, done, asked = STAGE_NAMES[stage], progress.steps[stage], new.stage(stage)
        require(
            asked.length >= done,
            f"{run.folder} has done {done} {name} steps, and this asks for {asked.steps}. "
            + _ELSEWHERE,
        )
        require(
            asked.length > done or stage != progress.stage or not progress.between_validations,
            f"{run.folder} was stopped at {name} step {done}, before a validation. "
            "Ask for at least one step more.",
        )
        stalled = stage == "sl" and progress.has_stalled(SupervisedConfig(**settings))
        trained = dataclasses.replace(asked, **settings | ({} if stalled else {"steps": done}))
        if stage != progress.stage:
            refuse(f"is past its {name} stage", changes(trained, asked))
        elif done == asked.steps:
            refuse(f"has finished its {name} stage", changes(trained, asked))
    run.finished = manifest["finished"] and old == new
    return list(changes(old, new).values())


def _resolved(path: str | None) -> str | None:
    """Returns a path in one spelling. It asks nothing of a bucket, which may be gone."""
    if path is None:
        return None
    return path.rstrip("/") if path.startswith("gs://") else str(Path(path).resolve())


def _move_in(run: Run, scratch: Path) -> None:
    """Keeps what was prepared. Data that is there gives way to a new mapping or catalogue."""
    fresh, data = scratch / "data", run.folder / "data"
    is_fresh = run.dataset.folder == fresh
    if is_fresh and _makes_way(run, fresh, data):
        with replacing(data, store.MANIFEST) as draft:
            shutil.move(fresh, draft)
    for file in (scratch / "demo_shop").glob("*"):
        if not (kept := run.folder / "demo_shop" / file.name).exists():
            with replacing(kept) as draft:
                shutil.move(file, draft)
    if is_fresh:
        run.dataset = Dataset(data)
        # The folder may have kept a catalogue that this command did not name.
        if vars(run).get("text", ()) is None:
            del run.text


def _makes_way(run: Run, fresh: Path, data: Location) -> bool:
    """Says whether newly prepared data must replace the run's, and refuses other data."""
    present = names_in(data)
    if not present and not data.is_file():
        return True
    earlier = Dataset(data) if store.MANIFEST in present else None
    if earlier is None or earlier.fingerprint != run.dataset.fingerprint:
        raise RecPilotError(
            f"{data} holds something other than this log's prepared data. {_ELSEWHERE}"
        )
    if not (fresh / store.CATALOGUE).exists():
        if earlier.format == run.dataset.format:
            return False
        if store.CATALOGUE in present:
            shutil.copy(earlier.local / store.CATALOGUE, fresh)
    elif run.dataset.source is None and _describes_alike(earlier, run.dataset):
        return False  # Tables in memory are prepared at every call, and mostly have not changed.
    run.finished = False
    # Said first, or a kill could leave the new data beside results that pass for its own.
    dataclasses.replace(run, dataset=earlier).write_manifest()
    return True


def _describes_alike(one: Dataset, other: Dataset) -> bool:
    return one.format == other.format and one.catalogue() == other.catalogue()
