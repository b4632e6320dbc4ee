import pytest

from recpilot_jax.reports.grounding.judging import judge
from recpilot_jax.reports.grounding.sheet import Sentence
from recpilot_jax.research.checking import sheet_of
from tests.reports.shop import said

ROWS = {
    "r1": {"item": "F2", "title": "Norda Tall", "price": "5.0", "yearly": "33.333333"},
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
def test_an_answer_refers_to_rows_and_the_catalogue_outranks_a_query(fridges, sentence, shown):
    assert verdict(fridges, sentence) == (shown, None)


def test_an_item_is_compared_with_all_that_were_asked_about(fridges):
    cheapest = said("{r2} is the cheapest.", "r2 price lowest")
    assert "a wrong claim" in verdict(fridges, cheapest, ["F1", "F2", "F3"]).fault
