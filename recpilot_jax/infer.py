"""Writes ranked items for each user of a log, or a table of scores, related items or vectors."""

if __name__ == "__main__":  # A signal may come during the imports below.
    from recpilot_jax.process.signals import exit_on_signals

    exit_on_signals()

import argparse
import asyncio
import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING

from recpilot_jax.cli import infer_flags
from recpilot_jax.cli.answer_flags import (
    filters_of,
    ids_of,
    read_catalogue_of,
    report_client_of,
    warned,
)
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.counter import counting
from recpilot_jax.cli.data_flags import read_options_of
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import require
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.histories import keep_part, read_any_log
from recpilot_jax.model.list_files import (
    Line,
    list_line,
    user_lines,
    write_lists,
    write_semantic_ids,
    write_vectors,
)
from recpilot_jax.model.log_lists import LogLists, TopLists, Unread
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.records import RecordDict
from recpilot_jax.model.related import KINDS
from recpilot_jax.records.writing import write_records
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import Location, resolved

if TYPE_CHECKING:
    from recpilot_jax.serving.report_client import ReportClient


@dataclasses.dataclass
class Tally:
    """The counts that the command ends with."""

    users: int = 0
    unanswered_users: int = 0
    absent: set[str] = dataclasses.field(default_factory=set)
    """The users who have a list of their own, and have not been met in the log."""
    unread: Unread = dataclasses.field(default_factory=Unread)
    _unknown: set[str] = dataclasses.field(default_factory=set)

    def add(self, record: RecordDict) -> None:
        own = set(record["unknown_items"])
        events = sum(event["item"] in own for event in record["history"]) if own else 0
        self._unknown |= own
        self.users += 1
        self.absent.discard(record["user"])
        self.unread.items = len(self._unknown)
        self.unread.events += events
        self.unread.users += events == len(record["history"])
        self.unanswered_users += not record["candidates"]

    def add_lists(self, some: TopLists) -> None:
        self.users += len(some.users)
        self.unanswered_users += int((some.items[:, 0] < 0).sum())
        self.absent.difference_update(some.users)

    def show(self, written: str, out: Location) -> None:
        print(f"Wrote {written} for {self.users:,} users to {out}", flush=True)
        if (unread := self.unread).items:
            print(
                f"Unknown items: {unread.items:,}, in {unread.events:,} events, which "
                "the model did not read. Users with no known item, answered as new visitors: "
                f"{unread.users:,}."
            )
        if self.unanswered_users:
            print(f"Users for whom the lists leave no item: {self.unanswered_users:,}.")
        if self.absent:
            count, first = len(self.absent), min(self.absent)
            print(f"Listed users who are not among those: {count:,}, such as {first!r:.80}.")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    return infer_flags.parse(argv, __doc__)


@contextlib.contextmanager
def _read(
    predictor: Predictor, flags: argparse.Namespace, filters: ResolvedFilters
) -> Iterator[tuple[Database, LogFormat]]:
    with connect(flags.memory_limit) as database:
        layout = read_any_log(database, flags.data, predictor.card, read_options_of(flags))
        predictor.index.match_events(database, layout, "the log")
        filters.check_log(database)
        if flags.part:
            keep_part(database, *flags.part)
        yield database, layout


def _filters(predictor: Predictor, flags: argparse.Namespace) -> ResolvedFilters:
    if flags.score:
        asked = ids_of(flags, [flags.score], predictor)
        return warned(predictor.rescoring(asked, flags.in_session, flags.now))
    if flags.user_vectors:
        predictor.require_head("A user's vector")
    return filters_of(flags, predictor, flags.now)


def write_table(predictor: Predictor, flags: argparse.Namespace) -> Tally:
    """Reads the log and writes its users' lists alone, their scores or their vectors."""
    filters, out = _filters(predictor, flags), resolved(flags.out)
    tally = Tally(absent=filters.listed_users)

    def lists() -> Iterator[TopLists]:
        with _read(predictor, flags, filters) as log:
            answers = LogLists(predictor, *log, filters)
            tally.unread = answers.unread
            with counting("Users", len(answers)) as answered:
                for some in answers:
                    tally.add_lists(some)
                    answered(tally.users)
                    yield some

    if flags.user_vectors:
        pairs = (pair for some in lists() for pair in zip(some.users, some.vectors, strict=True))
        write_vectors(out, "user", pairs, flags.memory_limit)
    else:
        lines = user_lines(lists(), predictor.bundle.item_ids)
        write_lists(out, "user", lines, flags.memory_limit, filters.reasons)
    return tally


def write_related(predictor: Predictor, flags: argparse.Namespace) -> int:
    """Writes the similar items of each listed one, or those bought with it, and counts them."""
    index, filters = predictor.index, filters_of(flags, predictor)
    asked = index.listed(flags.table, ids_of(flags, [getattr(flags, flags.table)], predictor))
    require(asked.by_user is None and not filters.is_by_user, f"--{flags.table} has no users.")
    warned(filters._replace(unknown=tuple(asked.unknown)))
    items = [index.ids[number] for number in dict.fromkeys(asked.shared.tolist())]
    require(bool(items), f"The list of --{flags.table} has no item that the model knows.")

    def lines() -> Iterator[Line]:
        with counting("Items", len(items)) as answered:
            for done, item in enumerate(items, 1):
                found = predictor.related.ranked(flags.table, item, filters)
                yield list_line(item, found.items.tolist(), found.scores, index.ids)
                answered(done)

    write_lists(resolved(flags.out), "source", lines(), flags.memory_limit)
    return len(items)


def write(predictor: Predictor, flags: argparse.Namespace, copy: IO[str] | None = None) -> Tally:
    """Reads the log and writes its records. `copy` also gets them, as lines."""
    filters = _filters(predictor, flags)
    tally = Tally(absent=filters.listed_users)

    def records() -> Iterator[RecordDict]:
        with _read(predictor, flags, filters) as log:
            answers = LogPredictions(predictor, *log, filters)
            with counting("Users", len(answers)) as answered:
                for record in answers:
                    tally.add(record)
                    answered(tally.users)
                    if copy:
                        print(json.dumps(record), file=copy)
                    yield record

    optional = filters.reasons, predictor.card.suggests_baskets
    write_records(resolved(flags.out), records(), flags.memory_limit, *optional)
    return tally


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(argv)
    client = report_client_of(flags)
    keep_compiled_programs()
    predictor = Predictor(flags.model)
    read_catalogue_of(flags, predictor)
    if flags.item_vectors:
        items, rows = predictor.item_vectors()
        write_vectors(
            resolved(flags.out), "item", zip(items, rows, strict=True), flags.memory_limit
        )
        print(f"Wrote vectors for {len(items):,} items to {flags.out}")
    elif flags.semantic_ids:
        ids = predictor.related.semantic_ids
        write_semantic_ids(resolved(flags.out), ids, flags.memory_limit)
        print(f"Wrote semantic ids for {len(ids.items):,} items to {flags.out}\n{ids.uniqueness}")
    elif flags.table in KINDS:
        print(f"Wrote lists for {write_related(predictor, flags):,} items to {flags.out}")
    elif flags.table or flags.lists_only:
        write_table(predictor, flags).show("vectors" if flags.user_vectors else "lists", flags.out)
    else:
        _write_and_send(predictor, flags, client)


def _write_and_send(
    predictor: Predictor, flags: argparse.Namespace, client: "ReportClient | None"
) -> None:
    if client is None:
        write(predictor, flags).show("records", flags.out)
        return
    from recpilot_jax.serving.report_delivery import deliver

    # The file is whole before the report service is asked for anything.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        tally = write(predictor, flags, copy)
        tally.show("records", flags.out)
        copy.seek(0)
        receipts = flags.out.with_name(f"{flags.out.name}.reports.jsonl")
        with counting("Sent for reports", tally.users) as sent:
            asyncio.run(deliver(client, map(json.loads, copy), receipts, sent))
    print(f"The report service has them all. {receipts} lists the pages.")


if __name__ == "__main__":
    main()
