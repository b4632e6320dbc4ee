"""Writes or serves a page of buying advice per shopper, from `infer`'s recommendation records."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("report")

import argparse
import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.cli.agent_flags import add_attribute_flags, add_language_flags, catalogue_of
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import layout_of, read_options_of
from recpilot_jax.cli.llm_flags import add_embedding_flags, add_llm_flags, embedder_of, llm_of
from recpilot_jax.cli.research_flags import add_research_flags, budget_of, reviews_of
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.errors import require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.llm.client import Llm
from recpilot_jax.records.reading import read_records
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.batch import BatchWriter
from recpilot_jax.reports.language import Language
from recpilot_jax.reports.links import Links
from recpilot_jax.reports.memory import Memory
from recpilot_jax.reports.page_files import memory_outside
from recpilot_jax.research.agent import Researcher
from recpilot_jax.research.evidence import ReviewEvidence
from recpilot_jax.research.shop import ShopDatabase, read_sources
from recpilot_jax.storage.paths import locate
from recpilot_jax.web.listening import add_listening_flags, bind, listen

TOKEN_VARIABLE = "RECPILOT_REPORT_TOKEN"


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("report", __doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--trajectories", type=locate, metavar="FILE", help="records from `infer`")
    mode.add_argument("--serve", action="store_true", help="receive records over HTTP")
    add = Flags(parser)
    add("--out", "DIR", "gets each report's HTML, Markdown and JSON", type=locate)
    add("--user", "ID", "only this user's records; may be repeated", action="append")
    add("--memory", "FILE", "default: DIR.memory.sqlite, beside --out", type=Path)
    add("--notice", "TEXT", "text to show at the top of every report", default="")
    add("--queue", "N", "most reports queued", type=int, default=256)
    add("--public_url", "URL", "the service's address for shoppers", default="")
    add("--link", "URL", "each item's page, with {item} for its id", default="")
    add_attribute_flags(parser)
    add_language_flags(parser)
    add_llm_flags(parser)
    add_embedding_flags(parser)
    add_research_flags(parser, planner="chain", steps=3)
    add_listening_flags(parser, 8001, TOKEN_VARIABLE)
    flags = parser.parse_args(argv)
    require(flags.llm_url or not flags.reviews, "--reviews needs an LLM, to read them.")
    with connect() if reviews_of(flags) else contextlib.nullcontext() as database:
        (_serve if flags.serve else _write_files)(flags, database)


def _review_evidence(
    flags: argparse.Namespace, database: Database, catalogue: Catalogue, llm: Llm
) -> ReviewEvidence:
    search = import_extra("recpilot_jax.research.search", "report")
    layout, budget = layout_of(flags), budget_of(flags)
    if broken := read_sources(database, None, reviews_of(flags), layout, read_options_of(flags)):
        print(f"Broken reviews left out: {broken:,}.")
    shop = ShopDatabase(database, catalogue)
    print(shop.reviews_read())
    return ReviewEvidence(Researcher(shop, llm, search.FullText(shop), flags.planner, budget))


def _agent(flags: argparse.Namespace, memory_file: Path, database: Database | None) -> Agent:
    """Builds the agent that writes buying guides. `database` is for product reviews, or is None."""
    language = Language(flags.language, flags.currency)
    catalogue, memory = catalogue_of(flags), Memory(memory_file)
    catalogue.link_by(flags.link)
    llm = llm_of(flags, memory.cache)
    embedder = embedder_of(flags, llm, memory.cache)
    _describe(catalogue, language)
    reviews = _review_evidence(flags, database, catalogue, llm) if database and llm else None
    writing = {"notice": printable(flags.notice), "language": language, "context": flags.context}
    return Agent(catalogue, memory, llm, embedder, reviews=reviews, **writing)


def _describe(catalogue: Catalogue, language: Language) -> None:
    """Prints how each catalogue column is used, and warns of values that cannot be compared."""
    ways = []
    for name, attribute in catalogue.attributes.items():
        way = "low" if attribute.low_is_better else "high"
        if attribute.scale == "choice":
            way = "kind" if name == catalogue.kind_column else "match"
        if name not in catalogue.only_shown:
            ways.append(f"{printable(name)}={way}")
    print(f"Compared: {', '.join(ways) or 'no attributes'}.")
    if shown := printable(", ".join(sorted(catalogue.only_shown))):
        print(f"Only shown, unless --attributes says that high or low is better: {shown}.")
    if others := ", ".join(f"{name}={role}" for name, role in catalogue.uncompared.items()):
        print(f"Also used: {printable(others)}.")
    for name, cells in catalogue.without_addresses().items():
        example = f"{len(cells):,}, such as {cells[0]!r:.80}"
        print(f"Values of {printable(name)} that are no http address, and are left out: {example}.")
    if language.currency:
        _print_other_currencies(catalogue, language)
    for name, values in catalogue.unread.items():
        if values:
            example = f"{len(values):,}, such as {values[0]!r}"
            print(f"Values of {printable(name)} that are shown but cannot be compared: {example}.")


def _print_other_currencies(catalogue: Catalogue, language: Language) -> None:
    if not (price := catalogue.price):
        print("--currency has no effect, since the catalogue has no column of prices.")
        return
    values = filter(None, (item.values.get(price.name) for item in catalogue.shelf(None)))
    used = {language.currency_of(price, value.written_unit) for value in values}
    if others := sorted(filter(None, used - {language.currency})):
        print(f"Prices in {', '.join(others)} keep their currency: --currency converts nothing.")


def _serve(flags: argparse.Namespace, database: Database | None) -> None:
    require(flags.memory, "--serve needs --memory FILE.")
    require(not (flags.out or flags.user), "--out and --user are for --trajectories.")
    require(flags.queue >= 0, "--queue must be at least 0.")
    service = import_extra("recpilot_jax.reports.service", "report")
    bound, token = bind(flags, TOKEN_VARIABLE)
    with bound:
        links, agent = Links(token, flags.public_url), _agent(flags, flags.memory, database)
        writers = max(flags.llm_concurrency, 1)
        listen(service.report_service(agent, token, writers, flags.queue, links), bound)


def _write_files(flags: argparse.Namespace, database: Database | None) -> None:
    require(flags.out, "--trajectories needs --out DIR.")
    require(not flags.public_url, "--public_url is for --serve.")
    require(not flags.out.is_file(), f"--out {flags.out} is a file. Name a folder.")
    require(flags.trajectories.is_file(), f"There is no file {flags.trajectories}.")
    memory_file = memory_outside(flags.out, flags.memory, print)
    agent, console = _agent(flags, memory_file, database), Console(stderr=True)
    wanted, met = set(flags.user or []), set()

    def chosen() -> Iterator[tuple[str, RecordToReport | str]]:
        records = read_records(flags.trajectories)
        quiet = not console.is_terminal
        for place, record in track(records, "Reports", console=console, disable=quiet):
            if isinstance(record, str) or not wanted or record.user in wanted:
                met.add(getattr(record, "user", None))
                yield place, record

    batch = BatchWriter(agent, flags.out)
    asyncio.run(batch.run(chosen(), flags.llm_concurrency if agent.llm else 1))
    _print_totals(batch, memory_file)
    require(wanted <= met, f"There is no record for the user {min(wanted - met, default='')!r}.")
    require(bool(met), f"{flags.trajectories} holds no records.")
    require(
        not batch.failures,
        f"In {len(batch.failures):,} reports a server failed, so built-in rules did that step. "
        f"Run the same command to try them again. {next(iter(batch.failures), '')}",
    )
    require(not batch.bad_records, f"Records with no report: {batch.bad_records:,}.")


def _print_totals(batch: BatchWriter, memory_file: Path) -> None:
    usage, missing = batch.usage, sorted(batch.missing_items)
    print(f"Reports written: {batch.written:,}. Already there: {batch.present:,}.")
    if batch.not_worth_sending:
        print(f"Reports with no advice, whose worth_sending is false: {batch.not_worth_sending:,}.")
    if usage.calls or usage.cached:
        print(
            f"Calls: {usage.calls:,}, with {usage.prompt_tokens:,} tokens in and "
            f"{usage.completion_tokens:,} out. Replies from the cache: {usage.cached:,}."
        )
    if missing:
        named = ", ".join(f"{printable(item):.40}" for item in missing[:10])
        print(f"Items that the catalogue lacks: {len(missing):,} ({named}).")
    if batch.first_page:
        print(f"Memory: {memory_file}\nReport: {batch.first_page}")
