"""Has an LLM answer a question from a shop's log, reviews and catalogue, citing its evidence."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("ask")

import argparse
import asyncio
import sys

import recpilot_jax
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.cli.agent_flags import add_ways_flag, catalogue_of
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import (
    add_catalogue_flags,
    add_log_flags,
    layout_of,
    read_options_of,
)
from recpilot_jax.cli.llm_flags import add_llm_flags, llm_of
from recpilot_jax.cli.research_flags import add_research_flags, budget_of, reviews_of
from recpilot_jax.data.reading.database import connect
from recpilot_jax.errors import require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.llm.cache import digest
from recpilot_jax.research.agent import Question, Researcher
from recpilot_jax.research.checking import checked_answer
from recpilot_jax.research.inquiry import Action
from recpilot_jax.research.sandbox import SqlLimits
from recpilot_jax.research.shop import ShopDatabase, read_sources
from recpilot_jax.research.tree import ResearchStep
from recpilot_jax.storage.files import write_json, write_text

LONGEST_QUESTION, MOST_CANDIDATES = 2000, 100


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser("ask", __doc__)
    parser.add_argument("question", type=printable, help="the question, in quotes")
    add = Flags(parser)
    add("--data", "LOG", "the shop's log of events", required=True)
    add("--user", "ID", "the user whose own events and reviews the agent may read")
    add("--among", "ITEM", "items to compare", nargs="+", action="extend", default=[])
    add("--model", "EXPORT", "a trained model to ask for recommendations")
    add("--search_url", "URL", "a SearXNG endpoint, in place of the full-text search")
    add.path("--out", "DIR", "gets the answer's JSON and a page of its steps", required=False)
    add_research_flags(parser, planner="inspiring", steps=12)
    add = Flags(parser.add_argument_group("limits on each SQL query"))
    add("--sql_seconds", "N", "its time", type=float, default=SqlLimits.seconds)
    add("--sql_megabytes", "N", "its memory", type=int, default=SqlLimits.megabytes)
    add("--sql_rows", "N", "the rows of its result", type=int, default=SqlLimits.rows)
    add_log_flags(parser)
    add_catalogue_flags(parser, required=True)
    add_ways_flag(parser.add_argument_group("the items' attributes"))
    add_llm_flags(parser)
    flags = parser.parse_args(argv)
    flags.format, flags.among = flags.format or "default", list(dict.fromkeys(flags.among))
    require(flags.llm_url, "`ask` needs an LLM. Name one with --llm_url and --llm_model.")
    user = flags.user or ""
    require(user.encode(errors="replace").decode() == user, "--user is not UTF-8 text.")
    require(flags.question, "The question is empty.")
    too_long = f"A question may have at most {LONGEST_QUESTION:,} characters."
    require(len(flags.question) <= LONGEST_QUESTION, too_long)
    require(len(flags.among) <= MOST_CANDIDATES, f"--among takes {MOST_CANDIDATES} items at most.")
    require(not (flags.out and flags.out.is_file()), f"--out {flags.out} is a file. Name a folder.")
    return flags


def _show(step: ResearchStep) -> None:
    found = step.note if step.failed else f"rows: {len(step.rows)}" * bool(step.rows or step.note)
    parts = f"{step.number}. {step.tool or 'invalid reply'}", printable(step.input)[:200], found
    print(" | ".join(filter(None, parts)), file=sys.stderr)


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv)
    import_extra("openai", "ask")
    search = import_extra("recpilot_jax.research.search", "ask")
    llm, budget = llm_of(flags, lambda: None), budget_of(flags)
    assert llm
    limits = SqlLimits(flags.sql_seconds, flags.sql_megabytes, flags.sql_rows)
    endpoint = search.SearxngSearch(flags.search_url) if flags.search_url else None
    policy = recpilot_jax.load(flags.model) if flags.model else None
    layout, options = layout_of(flags), read_options_of(flags)
    first = Action("Read the items asked about.", "sql", "FROM candidates") if flags.among else None
    question = Question(flags.question, flags.user, flags.among, first_action=first)
    catalogue = catalogue_of(flags, ranks_items=False)
    with connect(options.memory_limit) as database:
        broken = read_sources(database, flags.data, reviews_of(flags), layout, options)
        if broken:
            print(f"Broken rows left out: {broken:,}.", file=sys.stderr)
        if flags.data:
            catalogue.match_events(database, layout)
        shop = ShopDatabase(database, catalogue)
        if shop.has_reviews:
            print(shop.reviews_read(), file=sys.stderr)
        engine = endpoint or search.FullText(shop)
        researcher = Researcher(shop, llm, engine, flags.planner, budget, limits, policy, _show)
        answer = checked_answer(researcher, question, asyncio.run(researcher.research(question)))
    print(answer.as_text())
    if flags.out:
        name = f"{flags.planner}-{digest(stored := answer.model_dump())[:10]}"
        write_json(flags.out / f"{name}.json", stored)
        write_text(page := flags.out / f"{name}.html", answer.as_html())
        print(f"Page: {page}")
    require(not answer.failure, answer.failure or "")
