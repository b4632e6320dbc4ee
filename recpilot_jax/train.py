"""Does whatever is still to do in a run: prepare, supervised stage, GRPO, test and export."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
from rich.console import Console

from recpilot_jax.cli.cluster_flags import add_cluster_flags, membership_of
from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_source_flags, format_options, source_of
from recpilot_jax.cli.gin_flags import configure, parse_with_gin_flags
from recpilot_jax.data.prepare import Source
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.learner.cluster import by_leader, is_leader, joined
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.run.config import RunConfig, changes
from recpilot_jax.run.evaluator import Evaluator
from recpilot_jax.run.exporting import export
from recpilot_jax.run.folder import Run
from recpilot_jax.run.hosts import on_all_hosts
from recpilot_jax.run.profile import traces
from recpilot_jax.run.progress_display import PreparingDisplay, TrainingDisplay
from recpilot_jax.run.resuming import create_or_resume
from recpilot_jax.run.stopping import STOPPED, exiting_on_sigterm
from recpilot_jax.run.summary.terminal import (
    make_console,
    print_data,
    print_kernels,
    print_results,
    print_traces,
)
from recpilot_jax.run.trainer import Trainer
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.files import read_json, write_text
from recpilot_jax.storage.paths import Location, locate, resolved


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("train", __doc__)
    parser.add_argument("--data", metavar="LOG_OR_DIR", help="default: a made-up demo shop")
    parser.add_argument("--run_dir", type=locate, metavar="RUN", help="default: runs/<data's name>")
    parser.add_argument(
        "--init_from", metavar="MODEL", help="an export whose weights to start from"
    )
    parser.add_argument(
        "--profile", action="store_true", help="trace five steps of each stage, into RUN/profile"
    )
    add_source_flags(parser)
    add_cluster_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    config, resolved_gin = configure(flags, "grpo.gin")
    folder = flags.run_dir or Path("runs", _run_name(flags.data))

    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")  # The first weights are made there.
    with joined(membership_of(flags)), exiting_on_sigterm():
        keep_compiled_programs()
        console = make_console(quiet=not is_leader())
        profile = folder / "profile" if flags.profile and is_leader() else None
        earlier_traces = traces(profile) if profile else set()
        with (
            contextlib.closing(PreparingDisplay(console)) as preparing,
            on_all_hosts(
                lambda: create_or_resume(folder, _data(flags), config, preparing, flags.init_from),
                folder,
                config,
            ) as (run, changed),
        ):
            preparing.close()
            by_leader(lambda: _introduce(console, run, flags, config, changed))
            outputs = (folder / name for name in ("results.json", "summary.html", "export"))
            if by_leader(lambda: run.finished and all(path.exists() for path in outputs)):
                console.print(f"Nothing is left to do in {folder}.")
            else:
                by_leader(lambda: write_text(folder / "config.gin", resolved_gin))
                _do_the_rest(console, run, profile)
        by_leader(lambda: print_results(console, read_json(folder / "results.json")))
    console.print(f"Model: {folder / 'export'}\nSummary: {folder / 'summary.html'}")
    if profile:
        print_traces(console, traces(profile) - earlier_traces)


def _introduce(
    console: Console, run: Run, flags: argparse.Namespace, asked: RunConfig, changed: list[str]
) -> None:
    print_data(console, run.dataset)
    for name in changes(asked.data, run.config.data):
        console.print(f"{name} stays as it was when {flags.data} was prepared.")
    if flags.items and locate(flags.data).is_dir():
        console.print(f"--items is not read: {flags.data} has its catalogue already.")
    for change in changed:
        console.print(f"Since the last command, {change}.")


def _do_the_rest(console: Console, run: Run, profile: Location | None) -> None:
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
        sys.exit(STOPPED)
    console.print("Testing and exporting." if run.config.data.holds_out else "Exporting.")
    evaluator.test(progress, trainer.best)
    export(run, progress, trainer.best, run.folder / "export")
    run.finished = True
    by_leader(run.write_manifest)


def _run_name(data: str | None) -> str:
    if data is None:
        return "demo"
    return re.sub(r"[^\w-]+", "", resolved(locate(data)).name.partition(".")[0]) or "run"


def _data(flags: argparse.Namespace) -> Source | Dataset | None:
    if flags.data is None:
        described = flags.format or flags.items or format_options(flags)
        require(not described, "The flags that describe a log or a catalogue need --data.")
        return None
    if not locate(flags.data).is_dir():
        return source_of(flags)
    dataset = Dataset(locate(flags.data))
    require(
        flags.format in (None, dataset.format.name)
        and dataset.format.with_options(**format_options(flags)) == dataset.format
        and (not flags.items or "catalogue" in dataset.summary),
        f"{flags.data} is already prepared. Give the flags that describe a log or a catalogue "
        "to `prepare` instead.",
    )
    return dataset


if __name__ == "__main__":
    main()
