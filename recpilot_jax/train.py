"""Trains, tests and exports a model, then refits it on all the log. Run it again to resume."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("train")

import re
from pathlib import Path

from recpilot_jax.cli.cluster_flags import add_cluster_flags, membership_of
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.cli.training_flags import add_training_flags, data_of
from recpilot_jax.learner.cluster import is_leader, joined
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.run.pipeline import RunRequest, allow_cpu_platform, train_run
from recpilot_jax.run.summary.terminal import make_console
from recpilot_jax.run.tracking.tracker import require_trackers
from recpilot_jax.run.training.stopping import hang_up_as_sigterm
from recpilot_jax.storage.paths import locate, resolved


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("train", __doc__)
    add = Flags(parser)
    add("--run_dir", "RUN", "the folder to write; default: runs/<data's name>", type=locate)
    add("--init_from", "MODEL", "an export to warm-start from")
    add.switch("--profile", "trace five dispatches of each stage, into RUN/profile")
    add_training_flags(parser)
    add_cluster_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    settings = gin_settings(flags, "grpo.gin")
    settings.config()  # A mistake in them is reported before any host waits for another.
    data, trackers = data_of(flags), require_trackers(flags.track or ())
    folder = flags.run_dir or Path("runs", _run_name(flags.data))
    request = RunRequest(
        folder, data, settings, flags.init_from, profile=flags.profile, trackers=trackers
    )

    use_one_heap()
    allow_cpu_platform()
    with hang_up_as_sigterm(), joined(membership_of(flags)):
        train_run(request, make_console(quiet=not is_leader()))


def _run_name(data: str | None) -> str:
    if data is None:
        return "demo"
    return re.sub(r"[^\w-]+", "", resolved(locate(data)).name.partition(".")[0]) or "run"
