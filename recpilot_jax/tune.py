"""Searches gin settings on validation, then tests the best. Run it again to resume or to help."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("tune")

import contextlib
import dataclasses
from pathlib import Path

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.cli.training_flags import add_training_flags, data_of
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.run.pipeline import allow_cpu_platform, train_run
from recpilot_jax.run.summary.terminal import make_console, print_data
from recpilot_jax.run.tracking.tracker import require_trackers
from recpilot_jax.run.training.progress_display import PreparingDisplay
from recpilot_jax.run.training.stopping import hang_up_as_sigterm
from recpilot_jax.storage.caches import keep_compiled_programs


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("tune", __doc__)
    add = Flags(parser)
    add.path("--out", "DIR", "the search's folder, which several processes may share")
    about = (
        "a setting and its values: log(LOW, HIGH), uniform(LOW, HIGH), integers(LOW, HIGH) or a "
        "list; can repeat; default: the supervised stage's rates, weight decay and dropout"
    )
    add("--search", "NAME=VALUES", about, action="append")
    add("--trials", "N", "over all processes", type=int, default=20)
    add_training_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    require(flags.trials > 1, f"--trials must be at least 2, not {flags.trials}.")
    if not isinstance(flags.out, Path):
        raise RecPilotError("--out must be a local folder, since it holds an SQLite database.")
    trackers = require_trackers(flags.track or ())
    import_extra("optuna", "tune")
    from recpilot_jax.tuning.ledger import search_lock
    from recpilot_jax.tuning.search import BEST, Search
    from recpilot_jax.tuning.space import parse_space

    settings, console = gin_settings(flags, "grpo.gin"), make_console()
    space = parse_space(flags.search or (), settings.config())
    use_one_heap()
    allow_cpu_platform()
    keep_compiled_programs()
    with hang_up_as_sigterm():
        with contextlib.closing(PreparingDisplay(console)) as preparing:
            search = Search(flags.out, data_of(flags), settings, space, preparing)
        print_data(console, search.dataset)
        if best := search.run(flags.trials, console):
            with search_lock(flags.out):
                train_run(dataclasses.replace(best, trackers=trackers), console)
            console.print(f"Best settings: {flags.out / BEST}")
        else:
            console.print("Another process has the last trial, and will test the best.")
