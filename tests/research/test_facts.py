import asyncio

import pytest

from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import LlmConfig
from recpilot_jax.reports.grounding.judging import judge
from recpilot_jax.reports.grounding.sheet import Sentence
from recpilot_jax.research.agent import Question, Researcher
from recpilot_jax.research.checking import checked_answer, sheet_of
from recpilot_jax.research.sandbox import SqlLimits
from recpilot_jax.research.search import FullText
from tests.reports.shop import said
from tests.research.store import brief, move

ROWS = {
    "r1": {"item": "F2", "title": "Norda Tall", "yearly": "33.333333"},
    "r2": {"title": "Polar One", "yearly": "45.0"},
    "r3": {"review": "12", "item": "F1", "rating": "2.0", "text": "The door rattles at night."},
    "r4": {"bought": "7"},
}


def verdict(fridges, sentence, among=()):
    sheet = sheet_of(fridges.catalogue, ROWS, fridges.catalogue.items(["F2"]), among)
    return judge(sheet, [Sentence(**sentence)], sheet.top)[0]


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        (said("{r1} costs {r1.price} to buy."), "Norda Tall costs $1,299.00 to buy."),
        (said("Its yearly figure is {r1.yearly}."), "Its yearly figure is 33.33."),
        (said("{r1} is cheapest to run.", "r1 kwh lowest"), "Norda Tall is cheapest to run."),
        (said("{r2} is the cheapest.", "r2 price lowest"), "Polar One is the cheapest."),
        (said("You have bought {r4.bought} things."), "You have bought 7 things."),
        (
            said("A reviewer of {r3} says: {r3.text}"),
            "A reviewer of Polar One says: “The door rattles at night.” (r3).",
        ),
    ],
)
def test_an_answer_refers_to_rows_and_to_the_catalogue(fridges, sentence, shown):
    assert verdict(fridges, sentence) == (shown, None)


def test_an_item_is_compared_with_all_that_were_asked_about(fridges):
    cheapest = said("{r2} is the cheapest.", "r2 price lowest")
    assert "a wrong claim" in verdict(fridges, cheapest, ["F1", "F2", "F3"]).fault


@pytest.fixture
def answered(fridges, llm_server):
    def run(query, sentence, items=()):
        reply = {"rows": ["r1"], "items": items, "answer": [sentence]}
        llm_server.script = [move("sql", query)]
        llm_server.answer = lambda call: reply if call.step == "answer" else brief(call)
        llm, question = Llm(LlmConfig(llm_server.url, "scripted", retries=0)), Question("Which?")
        researcher = Researcher(fridges, llm, FullText(fridges), "chain", limits=SqlLimits(rows=2))
        return checked_answer(researcher, question, asyncio.run(researcher.research(question)))

    return run


def test_a_stated_figure_is_in_a_shown_row_and_is_never_another_than_its_cell(answered):
    costs = said("{r1} costs {r1.price} to buy.")
    answer = answered("SELECT item FROM items WHERE item = 'F2'", costs)
    assert "$1,299.00" in answer.text and answer.evidence["r1"]["price"] == "$1,299.00"
    assert not answered("SELECT item, price * 0.9 AS price FROM items", costs).text


def test_a_pick_that_the_answer_does_not_speak_of_is_withdrawn(answered):
    answer = answered("SELECT item FROM items ORDER BY item", said("You should get {r1}."), ["F2"])
    assert answer.text and not answer.items and "withdrawn" in answer.set_aside[0]


@pytest.mark.parametrize(
    ("order", "row", "kept"),
    [("item", "r2", False), ("price", "r2", False), ("price DESC", "r1", True)],
)
def test_a_cut_result_proves_a_superlative_only_by_its_order(answered, order, row, kept):
    query = f"SELECT item, price FROM items WHERE item LIKE 'F%' ORDER BY {order}"
    dearest = said(f"{{{row}}} is the most expensive.", f"{row} price highest")
    assert bool(answered(query, dearest).text) == kept
