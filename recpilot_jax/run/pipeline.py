"""A run from a log to a tested export. The `train` command and `fit` both call `train_run`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from rich.console import Console

from recpilot_jax.data.inputs import DataInput
from recpilot_jax.learner.cluster import by_leader, is_leader
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.own_rewards import RewardFunction
from recpilot_jax.run.config import RunConfig, changes
from recpilot_jax.run.evaluator import Evaluator
from recpilot_jax.run.exporting import export
from recpilot_jax.run.folder import Run
from recpilot_jax.run.hosts import Opened, on_all_hosts
from recpilot_jax.run.profile import traces
from recpilot_jax.run.progress_display import PreparingDisplay, TrainingDisplay
from recpilot_jax.run.resuming import create_or_resume
from recpilot_jax.run.stopping import STOPPED
from recpilot_jax.run.summary.terminal import print_data, print_kernels, print_results, print_traces
from recpilot_jax.run.trainer import Trainer
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.files import read_json, write_text
from recpilot_jax.storage.paths import Location


@dataclasses.dataclass(frozen=True)
class RunRequest:
    """Everything that a user asks of one run."""

    folder: Location
    data: DataInput | None
    """The log or the prepared folder. None asks for the made-up demo shop."""
    config: RunConfig
    gin_text: str
    """The config as a gin file that stands alone, which is kept in the run folder."""
    init_from: str | None = None
    reward_functions: Mapping[str, RewardFunction] = dataclasses.field(default_factory=dict)
    """The rewards in `GrpoConfig.own_rewards` that come as functions, and are not imported."""
    profile: bool = False


def allow_cpu_platform() -> None:
    """Adds the CPU to JAX's platforms, since the initial weights are made there."""
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


def train_run(request: RunRequest, console: Console) -> dict[str, Any]:
    """Does whatever is still to do in a run, and returns its results. All hosts must call it.

    If SIGTERM comes during training, it saves a checkpoint and raises `SystemExit(STOPPED)`.
    """
    keep_compiled_programs()
    folder = request.folder
    profile = folder / "profile" if request.profile and is_leader() else None
    earlier_traces = traces(profile) if profile else set()
    with _opened(request, console) as (run, changed):
        by_leader(lambda: _introduce(console, run, request, changed))
        outputs = (folder / name for name in ("results.json", "summary.html", "export"))
        if by_leader(lambda: run.finished and all(path.exists() for path in outputs)):
            console.print(f"Nothing is left to do in {folder}.")
        else:
            by_leader(lambda: write_text(folder / "config.gin", request.gin_text))
            _train_test_and_export(console, run, profile)
    results = by_leader(lambda: read_json(folder / "results.json"))
    print_results(console, results)
    console.print(f"Model: {folder / 'export'}\nSummary: {folder / 'summary.html'}")
    if profile:
        print_traces(console, traces(profile) - earlier_traces)
    return results


@contextlib.contextmanager
def _opened(request: RunRequest, console: Console) -> Iterator[Opened]:
    """Creates or resumes the run on every host, and shows the progress of preparing its data."""
    folder, config = request.folder, request.config

    def on_the_leader() -> contextlib.AbstractContextManager[Opened]:
        data = request.data.open() if request.data else None
        return create_or_resume(
            folder, data, config, preparing, request.init_from, request.reward_functions
        )

    with (
        contextlib.closing(PreparingDisplay(console)) as preparing,
        on_all_hosts(on_the_leader, folder, config) as (run, changed),
    ):
        preparing.close()
        run.reward_functions = request.reward_functions
        yield run, changed


def _introduce(console: Console, run: Run, request: RunRequest, changed: list[str]) -> None:
    """Prints the data's summary, and whatever was asked for but stays or has changed."""
    print_data(console, run.dataset)
    if (data := request.data) and data.is_prepared:
        for name in changes(request.config.data, run.config.data):
            console.print(f"{name} stays as it was when {data.log} was prepared.")
        if data.items is not None:
            console.print(f"--items is not read: {data.log} has its catalogue already.")
    for change in changed:
        console.print(f"Since the last command, {change}.")


def _train_test_and_export(console: Console, run: Run, profile: Location | None) -> None:
    hosts, shards = jax.process_count(), run.spec.item_shards
    console.print(
        f"Training in {run.folder}, on {run.mesh.size} x {jax.devices()[0].device_kind}"
        + f" of {hosts} hosts" * (hosts > 1)
        + f", with the item table in {shards} shards" * (shards > 1)
        + "."
    )
    if run.kernels is None and run.config.kernels != "xla":
        console.print("Checking and timing the kernels. RunConfig.kernels = 'xla' skips this.")
    print_kernels(console, *run.settle_kernels())
    evaluator = Evaluator(run)
    with TrainingDisplay(console) as display:
        trainer = Trainer(run, evaluator, display, profile)
        is_trained, progress = trainer.train(), trainer.progress
    if not is_trained:
        where = f"{STAGE_NAMES[progress.stage]} step {progress.steps[progress.stage]}"
        console.print(f"Stopped, and saved at {where}. The same command resumes.")
        raise SystemExit(STOPPED)
    console.print("Testing and exporting." if run.config.data.holds_out else "Exporting.")
    evaluator.test(progress, trainer.best)
    export(run, progress, trainer.best, run.folder / "export")
    run.finished = True
    by_leader(run.write_manifest)
