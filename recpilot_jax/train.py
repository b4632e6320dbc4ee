"""Prepares a log, trains, tests, exports and refits a model. The same command resumes a run."""

if __name__ == "__main__":  # A signal may come during the imports below.
    from recpilot_jax.process.signals import exit_on_signals

    exit_on_signals()

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from recpilot_jax.cli.cluster_flags import add_cluster_flags, membership_of
from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_source_flags, format_options, input_of
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.errors import require
from recpilot_jax.learner.cluster import is_leader, joined
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.run.pipeline import RunRequest, allow_cpu_platform, train_run
from recpilot_jax.run.summary.terminal import make_console
from recpilot_jax.run.training.stopping import hang_up_as_sigterm
from recpilot_jax.storage.paths import locate, resolved


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("train", __doc__)
    parser.add_argument(
        "--data", metavar="LOG_OR_DIR", help="a log or prepared data; default: a made-up demo shop"
    )
    parser.add_argument(
        "--run_dir",
        type=locate,
        metavar="RUN",
        help="the folder to write; default: runs/<data's name>",
    )
    parser.add_argument("--init_from", metavar="MODEL", help="an export to warm-start from")
    parser.add_argument(
        "--profile", action="store_true", help="trace five steps of each stage, into RUN/profile"
    )
    add_source_flags(parser)
    add_cluster_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    settings = gin_settings(flags, "grpo.gin")
    settings.config()  # A mistake in them is reported before any host waits for another.
    folder = flags.run_dir or Path("runs", _run_name(flags.data))
    request = RunRequest(folder, _data(flags), settings, flags.init_from, profile=flags.profile)

    use_one_heap()
    allow_cpu_platform()
    with hang_up_as_sigterm(), joined(membership_of(flags)):
        train_run(request, make_console(quiet=not is_leader()))


def _run_name(data: str | None) -> str:
    if data is None:
        return "demo"
    return re.sub(r"[^\w-]+", "", resolved(locate(data)).name.partition(".")[0]) or "run"


def _data(flags: argparse.Namespace) -> DataInput | None:
    if flags.data is not None:
        return input_of(flags)
    described = flags.format or flags.items or format_options(flags)
    require(not described, "The flags that describe a log or a catalogue need --data.")
    return None


if __name__ == "__main__":
    main()
