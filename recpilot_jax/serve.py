"""Serves an exported model over HTTP: recommendations, scores, related items and vectors."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("serve")

import argparse
import contextlib
import signal
import sys
import threading
from pathlib import Path

from recpilot_jax.cli.answer_flags import (
    add_answer_flags,
    filters_of,
    read_catalogue_of,
    report_client_of,
)
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_log_flags, read_keywords, read_options_of
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.model.bundle import ARTEFACTS
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.programs import ACCELERATOR_BATCH
from recpilot_jax.serving.deployment import Deployment
from recpilot_jax.serving.histories.events import fill
from recpilot_jax.serving.histories.store import KEPT_EVENTS, HistoryStore
from recpilot_jax.serving.shown_log import ShownLog
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.web.listening import add_listening_flags, bind, listen

TOKEN = "RECPILOT_SERVE_TOKEN"
SIZES = ",".join(map(str, (*ARTEFACTS, ACCELERATOR_BATCH)))


def _sizes(text: str) -> list[int]:
    names = {name.strip() for name in text.split(",")}
    if not names <= set(SIZES.split(",")):
        raise argparse.ArgumentTypeError(f"expected some of {SIZES} and got {text!r}")
    return sorted(map(int, names))


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser("serve", __doc__)
    add = Flags(parser)
    add.path("--model", "MODEL", "an export folder; SIGHUP reloads it")
    about = (
        f"the batch sizes to compile, from {SIZES}; default: all that suit the device and model. "
        "With only the largest of those, scores equal those of `infer` to the last digit"
    )
    add("--batch_sizes", "N,...", about, type=_sizes)
    add("--queue", "N", "requests that may wait", type=int, default=128)
    add("--shown_log", "FILE", "log each response's items to this file", type=Path)
    about = "keep users' latest events in this SQLite file or redis:// server, to serve by id"
    add("--histories", "PATH_OR_URL", about)
    add("--kept_events", "N", "for each user in --histories", type=int, default=KEPT_EVENTS)
    add("--data", "LOG", "a log to fill --histories from, at the start")
    add_log_flags(parser)
    add_listening_flags(parser, 8000, TOKEN)
    add_answer_flags(parser)
    flags = parser.parse_args(argv)
    require(flags.queue > 0, f"--queue must be above 0, not {flags.queue}.")
    require(0 < flags.kept_events <= 10_000, "--kept_events must be from 1 to 10,000.")
    needs_store = flags.data or flags.kept_events != KEPT_EVENTS
    require(flags.histories or not needs_store, "--data and --kept_events go with --histories.")
    for name in read_keywords(flags).keys() - {"memory_limit"}:
        is_of_items = name.startswith(("item_", "unlisted_"))
        require(flags.data or is_of_items, f"--{name} describes a log, and goes with --data.")
    return flags


def _reload_when(asked: threading.Event, deployment: Deployment) -> None:
    """Reloads the served model whenever the threading event `asked` is set, which SIGHUP does."""
    while asked.wait():
        asked.clear()
        with contextlib.suppress(RecPilotError):  # `reload` has printed the error.
            deployment.reload()


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv)
    service = import_extra("recpilot_jax.serving.service", "serve")
    reports = report_client_of(flags)
    shown = flags.shown_log and ShownLog(flags.shown_log)

    def load() -> tuple[Predictor, ResolvedFilters]:
        predictor = Predictor(flags.model, flags.batch_sizes)
        can_report = not reports or predictor.runner.samples
        require(can_report, "--report_url needs a network that generates sessions.")
        read_catalogue_of(flags, predictor)
        filters = filters_of(flags, predictor)
        if filters.is_by_user:
            print("The lists are per user, so give each request its `user`.", file=sys.stderr)
        return predictor, filters

    bound, token = bind(flags, TOKEN)
    with bound:
        hung_up = threading.Event()
        signal.signal(signal.SIGHUP, lambda *_: hung_up.set())
        store = flags.histories and HistoryStore(flags.histories, flags.kept_events)
        keep_compiled_programs()
        print(f"Loading and compiling {flags.model}.", flush=True)
        deployment = Deployment(load)
        if flags.data:
            predictor, options = deployment.current.predictor, read_options_of(flags)
            added, users = fill(store, predictor, flags.data, options)
            print(f"Stored {added:,} new events, from a log of {users:,} users.", flush=True)
        threading.Thread(target=_reload_when, args=(hung_up, deployment), daemon=True).start()
        app = service.make_service(deployment, token, flags.queue, reports, shown, store or None)
        listen(app, bound)
