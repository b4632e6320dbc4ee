import asyncio
import itertools
import json

import pytest

from recpilot_jax import ask
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import LlmConfig
from recpilot_jax.research.agent import Question, Researcher
from recpilot_jax.research.checking import checked_answer
from recpilot_jax.research.lookups.columns import sources_of
from recpilot_jax.research.lookups.findings import FindingWriter
from recpilot_jax.research.lookups.mentions import mentions_in
from recpilot_jax.research.lookups.query import LookUp, orders, shows
from recpilot_jax.research.sandbox import cells_of
from recpilot_jax.research.search import FullText
from recpilot_jax.research.sql_worker import locked_connection
from tests.research.store import brief, move

FILES = {"data": "log", "items": "items", "reviews": "reviews"}


def first_options(call):
    """Takes each field's first option, as a model that reads nothing might."""
    if call.step not in ("table", "lookup"):
        return {"step": 1} if call.step == "choose" else brief(call)
    fields = call.schema["properties"].items()
    return {name: own.get("enum", [own.get("const")])[0] for name, own in fields}


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (
            "Which fridge under 1,000 is the cheapest to run?",
            "under 1000, Polar One has the lowest",
        ),
        ("How many fridges cost 999 or more?", "and price at least 999 is 2."),
        ("Which brand has the highest average fridge price?", "the highest average price is"),
        ("Who makes the Norda Tall?", "Norda Tall: brand Norda."),
        ("How much have I spent?", "The total price of your purchases is $25."),
        ("How much have I spent on fridges?", "Nothing with a known price is among your purchases"),
        ("What did I buy in 2024?", "Nothing is among your purchases with a date in 2024."),
        ("How many fridges use under 150.5kwh?", "kwh under 150.5 is 2."),
        ("Which Kelvo fridge is the least popular?", "lowest number of buyers: 0."),
        ("What did I look at last?", "The last of your views was Norda Tall, on 2025-02-03."),
    ],
)
def test_a_questions_words_narrow_its_look_up_whose_finding_is_the_answer(
    fridges, llm_server, text, finding
):
    llm_server.answer, llm_server.script = first_options, [move("lookup")]
    llm = Llm(LlmConfig(llm_server.url, "scripted", retries=0))
    researcher, question = Researcher(fridges, llm, FullText(fridges)), Question(text, "ann")
    answer = checked_answer(researcher, question, asyncio.run(researcher.research(question)))
    assert finding in answer.text and not answer.warnings
    assert list(answer.evidence) == ["r1"] * ("Nothing" not in finding)
    assert [step.tool for step in answer.steps] == ["lookup", "finish"]


def test_a_query_is_not_read_as_a_question(research):
    step = research("chain", move("lookup", "SELECT title FROM items ORDER BY price")).tree.steps[0]
    assert step.failed and "to the tool sql" in step.note


def test_every_option_that_the_schema_offers_gives_a_query_that_runs(fridges):
    text, ran = "Is no Kelvo fridge with an ice maker under 300, or the F2, in March? O'Neil; --", 0
    with fridges.tables("ann", ["F1", "F2"]) as tables:
        database = locked_connection(list(map(str, tables.files)), 10**9)
        for source in sources_of(tables.described).values():
            columns = list(source.columns.values())
            sortings, wanted = list(orders(columns).values()), list(shows(columns).values())
            mentions = mentions_in(text, source, fridges.catalogue)
            mentions += mentions_in(text.replace("F2", ""), source, fridges.catalogue)
            filters = [own for mention in mentions for own in mention]
            choices = [([own], None, wanted[0]) for own in filters]
            choices += [([], *pair) for pair in itertools.product(sortings[:3], wanted)]
            choices += [([], order, wanted[0]) for order in sortings]
            for look_up in (LookUp(source, *choice) for choice in choices):
                result = database.sql(look_up.sql)
                rows = [cells_of(result.columns, row) for row in result.fetchall()]
                assert FindingWriter(look_up, tables.units)(rows)[1] <= len(rows)
                ran += 1
    assert ran > 200


def test_with_no_cue_the_model_chooses_among_a_tables_own_columns(
    store_files, llm_server, tmp_path
):
    llm_server.answer = brief
    llm_server.script = [move("lookup"), {"table": "items"}, {"order": "none", "show": "count"}]
    files = [f"--{flag}={store_files[name]}" for flag, name in FILES.items()]
    llm = f"--llm_url={llm_server.url}", "--llm_model=scripted", f"--out={tmp_path}"
    ask.main(["¿Cuántos hay?", *files, *llm])
    tables, options = (call.schema["properties"] for call in llm_server.calls[1:3])
    assert tables["table"]["enum"] == ["items", "reviews"]
    assert "lowest kwh" in options["order"]["enum"] and "last time" not in options["order"]["enum"]
    step = json.loads(next(tmp_path.glob("*.json")).read_text())["steps"][0]
    assert step["rows"] == {"r1": {"count": "4"}} and "count(*)" in step["query"]
