"""The whole pipeline from an event log to a tested model, which `train` and `fit` both run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
from rich.console import Console

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.learner.cluster import by_leader, is_leader, on_any_host
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.cpu import release_freed_memory
from recpilot_jax.learner.own_rewards import RewardFunction
from recpilot_jax.model.bundle import read_model, write_bundle
from recpilot_jax.run.config import RunConfig, changes
from recpilot_jax.run.exporting import export
from recpilot_jax.run.folder import Run
from recpilot_jax.run.refit import FINAL, Refit, pending_refit, stored_check, why_no_refit
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.results.writing import learnt_before_training
from recpilot_jax.run.setup.gin_config import GinSettings, by_gin_name
from recpilot_jax.run.setup.hosts import Opened, on_all_hosts
from recpilot_jax.run.setup.kernel_choice import choose_kernels
from recpilot_jax.run.setup.opening import COUNTING, create_or_resume, stored_settings
from recpilot_jax.run.stopwatch import Stopwatch
from recpilot_jax.run.summary import decision
from recpilot_jax.run.summary.terminal import (
    print_data,
    print_kernels,
    print_results,
    print_throughput,
    print_times,
    print_traces,
)
from recpilot_jax.run.tracking.tracker import Tracker, tracking
from recpilot_jax.run.training.metric_log import catch_up
from recpilot_jax.run.training.profile import traces
from recpilot_jax.run.training.progress_display import (
    PreparingDisplay,
    TrainingDisplay,
    breaking_silence,
)
from recpilot_jax.run.training.selection import chosen_stage
from recpilot_jax.run.training.stopping import STOPPED
from recpilot_jax.run.training.trainer import Trainer
from recpilot_jax.storage import migrations
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.files import read_json, write_text
from recpilot_jax.storage.paths import Location


@dataclasses.dataclass(frozen=True)
class RunRequest:
    """The inputs of one training run, as the `train` command or `fit` received them."""

    folder: Location
    data: DataInput | None
    """The event log, or a folder of prepared data. None asks for the synthetic demo data."""
    settings: GinSettings
    init_from: str | None = None
    reward_functions: Mapping[str, RewardFunction] = dataclasses.field(default_factory=dict)
    """The custom GRPO rewards that were passed as Python functions, by their names."""
    profile: bool = False
    trackers: tuple[str, ...] = ()
    """The names of the experiment trackers that get the settings, metrics and results."""


def allow_cpu_platform() -> None:
    """Adds the CPU to JAX's platforms, since the initial weights are made there."""
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


def train_run(request: RunRequest, console: Console) -> tuple[dict[str, Any], str | None]:
    """Runs whichever of preparing, training, testing, exporting and refitting remain to be done.

    All hosts must call it. It returns the contents of `results.json`, and the reason if the model
    is not refitted on all sessions. If SIGTERM comes during training, it saves a checkpoint and
    raises `SystemExit(STOPPED)`.
    """
    keep_compiled_programs()
    stopwatch = Stopwatch()
    with breaking_silence(console, stopwatch):
        return _all_that_is_left(request, console, stopwatch)


def _all_that_is_left(
    request: RunRequest, console: Console, stopwatch: Stopwatch
) -> tuple[dict[str, Any], str | None]:
    folder = request.folder
    profile = folder / "profile" if request.profile and is_leader() else None
    earlier_traces = traces(profile) if profile else set()
    stored = by_leader(lambda: stored_settings(folder, request.init_from, request.settings))
    config = request.settings.config(stored)
    with (
        _opened(request, config, console, stopwatch) as (run, changed),
        tracking(request.trackers * is_leader(), folder, by_gin_name(run.config)) as trackers,
    ):
        by_leader(lambda: _introduce(console, run, request.data, config, changed))
        for tracker in trackers:
            catch_up(tracker, folder)
        outputs = (folder / name for name in ("results.json", "summary.html", "export"))
        is_done = by_leader(lambda: run.finished and all(path.exists() for path in outputs))
        if not is_done:
            by_leader(lambda: write_text(folder / "config.gin", request.settings.as_file(config)))
            run = _with_kernels(console, run)
            _train_test_and_export(console, run, profile, trackers)
        results = by_leader(lambda: migrations.run_results(read_json(folder / "results.json")))
        for tracker in trackers:
            tracker.conclude(results)
        why_not = why_no_refit(run)
        print_results(console, results)
        if not why_not:
            stopwatch.count_the_rest_as("refit")
        if refit := None if why_not else pending_refit(run, results, config.sl.steps):
            _refit(console, run, results["best"], refit)
    if is_done and not refit:
        console.print(f"Nothing is left to do in {folder}.")
    else:
        print_throughput(console, results)
        print_times(console, stopwatch.seconds())
    _print_models(console, folder, results, why_not)
    console.print(f"Summary: {folder / 'summary.html'}")
    if profile:
        print_traces(console, traces(profile) - earlier_traces)
    return results, why_not


@contextlib.contextmanager
def _opened(
    request: RunRequest, config: RunConfig, console: Console, stopwatch: Stopwatch
) -> Iterator[Opened]:
    """Creates or resumes the run on every host, and shows the progress of preparing its data."""
    folder = request.folder

    def report(doing: str, share: float) -> None:
        stopwatch.begin("start" if doing == COUNTING else "prepare")
        preparing(doing, share)

    def on_the_leader() -> contextlib.AbstractContextManager[Opened]:
        data = request.data.open() if request.data else None
        return create_or_resume(
            folder, data, config, report, request.init_from, request.reward_functions
        )

    with (
        contextlib.closing(PreparingDisplay(console)) as preparing,
        on_all_hosts(on_the_leader, folder, config) as (run, changed),
    ):
        preparing.close()
        functions = request.reward_functions
        yield dataclasses.replace(run, reward_functions=functions, stopwatch=stopwatch), changed


def _introduce(
    console: Console, run: Run, data: DataInput | None, asked: RunConfig, changed: list[str]
) -> None:
    """Prints the data's summary, settings that prepared data overrides, and those `changed`."""
    print_data(console, run.dataset)
    if not run.finished and (count := learnt_before_training(run)) and count["purchases"]:
        console.print(decision.leak_sentence({"carried_on": True, "learnt_before": count}))
    if data and data.is_prepared:
        wished = dataclasses.replace(asked.data, split=asked.data.split or run.config.data.split)
        for name in changes(wished, run.config.data):
            console.print(f"{name} stays as it was when {data.log} was prepared.")
        if data.items is not None:
            console.print(f"--items is not read: {data.log} has its catalogue already.")
    if run.dataset.vectors_digest() and not run.has_counts:
        console.print("The item vectors are not used, since this run's lists have no counts.")
    for change in changed:
        console.print(f"Since the last command, {change}.")


def _with_kernels(console: Console, run: Run) -> Run:
    """Prints the devices, and chooses the kernels' back ends unless the run has a stored choice."""
    hosts, shards = jax.process_count(), run.spec.item_shards
    console.print(
        f"Training in {run.folder}, on {run.mesh.size} x {jax.devices()[0].device_kind}"
        + f" of {hosts} hosts" * (hosts > 1)
        + f", with the item table in {shards} shards" * (shards > 1)
        + f". The network is {run.config.policy.network}."
    )
    if run.kernels is None and run.config.kernels != "xla":
        console.print("Checking and timing the kernels. RunConfig.kernels = 'xla' skips this.")
    run.stopwatch.begin("kernels")
    kernels, verdicts = run.kernels, dict[str, Any]()
    if on_any_host(kernels is None) or kernels is None:
        kernels, verdicts = choose_kernels(run.folder, run.config, run.spec)
    print_kernels(console, kernels, verdicts)
    return dataclasses.replace(run, kernels=kernels)


def _train_test_and_export(
    console: Console, run: Run, profile: Location | None, trackers: Sequence[Tracker]
) -> None:
    run.stopwatch.begin("start")
    evaluator = Evaluator(run)
    trainer = _trained(console, run, evaluator, profile, trackers)
    progress = trainer.progress
    export(run, progress, trainer.best, run.folder / "export")
    run.text.clear()  # A large catalogue's takes a gigabyte, which the test needs.
    release_freed_memory()
    console.print(f"Wrote {run.folder / 'export'}." + " Testing it." * run.config.data.holds_out)
    evaluator.test(progress, trainer.best)
    by_leader(dataclasses.replace(run, finished=True).write_manifest)


def _refit(console: Console, run: Run, stage: str, refit: Refit) -> None:
    """Retrains on all sessions and exports `final`: the tested model, if the refit is worse."""
    console.print("\nRefitting on all sessions. RunConfig.refit = False skips this.")
    trainer = _trained(console, refit.run, evaluator := Evaluator(refit.run))
    weights = trainer.best[chosen_stage(refit.run, trainer.progress)]
    check = evaluator.gain_over(run, stage, weights)
    if check and check["high"] < 0:
        tested, network = run.folder / "export", run.spec.network
        by_leader(lambda: write_bundle(run.folder / FINAL, read_model(tested), network))
    else:
        export(refit.run, trainer.progress, trainer.best, run.folder / FINAL, run.folder)
    by_leader(lambda: refit.mark_exported(check))


def _print_models(
    console: Console, folder: Location, results: dict[str, Any], why_no_final: str | None
) -> None:
    """Prints what to do with the run's model and why, and the exported models' paths."""
    reason = f" {decision.verdict(results)}" if results["test"] else ""
    console.print(f"\n{decision.advice(results)}{reason}")
    if why_no_final:
        console.print(f"Model: {folder / 'export'}\nThere is no refit, since {why_no_final}.")
        if by_leader((folder / FINAL).exists):
            console.print(f"{folder / FINAL} is from an earlier command, and is left as it was.")
    else:
        console.print(f"Tested model: {folder / 'export'}")
        if check := by_leader(lambda: stored_check(folder)):
            console.print(decision.refit_sentence(check))
        what = "Refit" if decision.is_clearly_worse(results) else "Model to serve"
        is_refit = what != "Refit" and not (check and check["high"] < 0)
        console.print(f"{what}{', refitted on all sessions' * is_refit}: {folder / FINAL}")


def _trained(
    console: Console,
    run: Run,
    evaluator: Evaluator,
    profile: Location | None = None,
    trackers: Sequence[Tracker] = (),
) -> Trainer:
    with TrainingDisplay(console) as display:
        trainer = Trainer(run, evaluator, display, profile, trackers)
        is_trained, progress = trainer.train(), trainer.progress
    if not is_trained:
        where = f"{STAGE_NAMES[progress.stage]} step {progress.steps[progress.stage]}"
        console.print(f"Stopped, and saved at {where}. The same command resumes.")
        raise SystemExit(STOPPED)
    return trainer
