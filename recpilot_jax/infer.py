"""Writes ranked items for each user of a log, or a table of scores, related items or vectors."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("infer")

import argparse
import asyncio
import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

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
from recpilot_jax.cli.infer_flags import parse
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.errors import require
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.list_files import (
    Line,
    list_line,
    user_lines,
    write_lists,
    write_semantic_ids,
    write_vectors,
)
from recpilot_jax.model.log_lists import LogLists, TopLists
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.log_reading import read_any_log
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.records import RecordDict
from recpilot_jax.model.related import KINDS
from recpilot_jax.records.writing import write_records
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import Location, resolved

if TYPE_CHECKING:
    from recpilot_jax.serving.report_client import ReportClient


@dataclasses.dataclass
class OutputSummary:
    """The user counts and the warnings that the `infer` command prints when it ends."""

    users: int = 0
    empty_lists: int = 0
    warnings: list[str] = dataclasses.field(default_factory=list)

    def show(self, written: str, out: Location) -> None:
        wrote = f"Wrote {written} for {self.users:,} users to {out}"
        print(wrote, *self.warnings, sep="\n", flush=True)
        if self.empty_lists:
            print(f"Users for whom the filters leave no item: {self.empty_lists:,}.")


@contextlib.contextmanager
def _open_log(
    predictor: Predictor,
    flags: argparse.Namespace,
    filters: ResolvedFilters,
    summary: OutputSummary,
) -> Iterator[tuple[Database, LogFormat]]:
    with connect(flags.memory_limit) as database:
        layout = read_any_log(database, flags.data, predictor.card, read_options_of(flags))
        predictor.index.match_events(database, layout, "the log")
        filters.check_log(database)
        if flags.part:
            part, parts = flags.part
            database.execute(
                f'DELETE FROM read WHERE md5_number_lower("user") % {parts} != {part - 1}'
            )
        summary.warnings += _warnings(database, predictor, filters)
        yield database, layout


def _warnings(database: Database, predictor: Predictor, filters: ResolvedFilters) -> Iterator[str]:
    """Yields warnings of items the model lacks, and of allow- or deny-list users not in the log."""
    rows = rows_by_id(database, "events")
    if unknown := [item for item in rows if item not in predictor.index]:
        query = """SELECT count(*) FROM (SELECT 1 FROM events GROUP BY "user"
            HAVING bool_and(item IN (SELECT unnest($1::JSON::VARCHAR[]))))"""
        (users,) = database.row(query, [json.dumps(unknown)])
        yield (
            f"Unknown items: {len(unknown):,}, in {sum(rows[item] for item in unknown):,} events, "
            "which the model did not read. "
            f"Users with no known item, treated as new visitors: {users:,}."
        )
    listed = filters.listed_users
    if listed and (absent := listed - rows_by_id(database, "events", "user").keys()):
        yield f"Listed users who are not in the log: {len(absent):,}, such as {min(absent)!r:.80}."


def _filters(predictor: Predictor, flags: argparse.Namespace) -> ResolvedFilters:
    if flags.score:
        items = ids_of(flags, [flags.score], predictor)
        return warned(predictor.resolver.for_scoring(items, flags.in_session, flags.now))
    if flags.user_vectors:
        predictor.runner.require_head("A user's vector")
    return filters_of(flags, predictor, flags.now)


def write_table(predictor: Predictor, flags: argparse.Namespace) -> OutputSummary:
    """Reads the event log, and writes a table of each user's top items, item scores or vector."""
    filters, out, summary = _filters(predictor, flags), resolved(flags.out), OutputSummary()

    def groups() -> Iterator[TopLists]:
        with _open_log(predictor, flags, filters, summary) as log:
            lists = LogLists(predictor, *log, filters)
            with counting("Users", len(lists)) as show_progress:
                for group in lists:
                    summary.users += len(group.users)
                    summary.empty_lists += int((group.items[:, 0] < 0).sum())
                    show_progress(summary.users)
                    yield group

    if flags.user_vectors:
        pairs = (pair for x in groups() for pair in zip(x.users, x.vectors, strict=True))
        write_vectors(out, "user", pairs, flags.memory_limit)
    else:
        lines = user_lines(groups(), predictor.bundle.item_ids)
        write_lists(out, "user", lines, flags.memory_limit, filters.reasons)
    return summary


def write_related(predictor: Predictor, flags: argparse.Namespace) -> int:
    """Writes the --similar or --bought_with list of each given item, and returns the list count."""
    index, filters = predictor.index, filters_of(flags, predictor)
    asked = index.listed(flags.table, ids_of(flags, [getattr(flags, flags.table)], predictor))
    require(
        asked.by_user is None and not filters.is_by_user, f"--{flags.table} takes no list by user."
    )
    warned(filters._replace(unknown=tuple(asked.unknown)))
    items = [index.ids[number] for number in dict.fromkeys(asked.shared.tolist())]
    require(bool(items), f"The list of --{flags.table} has no item that the model knows.")

    def lines() -> Iterator[Line]:
        with counting("Items", len(items)) as show_progress:
            for done, item in enumerate(items, 1):
                found = predictor.related.ranked(flags.table, item, filters)
                yield list_line(item, found.items.tolist(), found.scores, index.ids)
                show_progress(done)

    write_lists(resolved(flags.out), "source", lines(), flags.memory_limit)
    return len(items)


def write(
    predictor: Predictor, flags: argparse.Namespace, copy: IO[str] | None = None
) -> OutputSummary:
    """Writes a recommendation record per user of the log to --out, and as JSON to any `copy`."""
    filters, summary = _filters(predictor, flags), OutputSummary()

    def records() -> Iterator[RecordDict]:
        with _open_log(predictor, flags, filters, summary) as log:
            predictions = LogPredictions(predictor, *log, filters)
            with counting("Users", len(predictions)) as show_progress:
                for record in predictions:
                    summary.users += 1
                    summary.empty_lists += not record["candidates"]
                    show_progress(summary.users)
                    if copy:
                        print(json.dumps(record), file=copy)
                    yield record

    optional = filters.reasons, predictor.card.suggests_baskets
    write_records(resolved(flags.out), records(), flags.memory_limit, *optional)
    return summary


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv, __doc__)
    client = report_client_of(flags)
    keep_compiled_programs()
    predictor = Predictor(flags.model)
    read_catalogue_of(flags, predictor)
    if flags.item_vectors:
        items, rows = predictor.related.vectors(predictor.resolver.unlisted)
        pairs = zip(items, rows, strict=True)
        write_vectors(resolved(flags.out), "item", pairs, flags.memory_limit)
        print(f"Wrote vectors for {len(items):,} items to {flags.out}")
    elif flags.semantic_ids:
        ids = predictor.related.semantic_ids
        write_semantic_ids(resolved(flags.out), ids, flags.memory_limit)
        print(f"Wrote semantic ids for {len(ids.items):,} items to {flags.out}\n{ids.uniqueness}")
    elif flags.table in KINDS:
        print(f"Wrote lists for {write_related(predictor, flags):,} items to {flags.out}")
    elif flags.table or flags.lists_only:
        write_table(predictor, flags).show("vectors" if flags.user_vectors else "lists", flags.out)
    elif client:
        require(predictor.runner.samples, "--report_url needs a network that generates sessions.")
        _write_and_send(predictor, flags, client)
    else:
        write(predictor, flags).show("records", flags.out)


def _write_and_send(
    predictor: Predictor, flags: argparse.Namespace, client: "ReportClient"
) -> None:
    from recpilot_jax.serving.report_delivery import deliver

    # The output file is complete before any record is sent, so a failure to send loses nothing.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        summary = write(predictor, flags, copy)
        summary.show("records", flags.out)
        copy.seek(0)
        receipts = flags.out.with_name(f"{flags.out.name}.reports.jsonl")
        with counting("Sent for reports", summary.users) as sent:
            asyncio.run(deliver(client, map(json.loads, copy), receipts, sent))
    print(f"The report service has them all. {receipts} lists the pages.")
