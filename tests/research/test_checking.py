import pytest

from recpilot_jax.research.checking import Checker
from recpilot_jax.research.tree import ResearchStep

FOUND = [
    [
        {"item": "F2", "title": "Norda Tall", "kwh": "110.0", "yearly": "33.333"},
        {"title": "Polar One", "price": "999.0", "kwh": "150.0", "yearly": "45.0"},
    ],
    [{"item": "F3", "link_url": "https://shop.example/64"}],
    [{"review": "12", "item": "F1", "rating": "2.0", "text": "The door rattles at night."}],
    [{"item": "K1", "action": "purchase", "time": "2025-01-18 10:00:00"}],
    [{"bought": "7"}],
]
LABELS = iter(range(1, 99))
STEPS = [
    ResearchStep(number=number + 1, after=number, rows={f"r{next(LABELS)}": row for row in rows})
    for number, rows in enumerate(FOUND)
]


def faults(fridges, text, picks=("F2",), among=()):
    checker = Checker(fridges.catalogue, STEPS, "Under $1500?", picks, among)
    return [verdict.fault for verdict in checker.judge(text)]


@pytest.mark.parametrize("among", [(), ("F1", "F2", "F3")])
@pytest.mark.parametrize(
    "text",
    [
        "Norda Tall is the cheapest to run, at 110 kWh (r1).",
        "Norda Tall is the cheapest fridge to run.",
        "Norda Tall has the lowest running cost.",
        "In the long run, Norda Tall is the cheapest.",
        "Polar One is the second cheapest of the three fridges.",
        "It would come to about $33.3 a year, and it is under your 1500.",
        "Polar One costs $999 and is cheaper than Norda Tall.",
        "Polar One costs 999 USD, and Norda Tall costs $1,299.",
        "Polar One and Norda Tall use 150 and 110 kWh.",
        "At $249, Kelvo Mini is the cheapest.",
        "Item F1 uses 150 kWh, against 110 for F2.",
        "Review 12 gave Polar One 2 out of 5, since its door rattles.",
        "You bought a Kelvo kettle for $25 on January 18, 2025.",
        "You bought 7 things, and you like Kelvo.",
        "Norda Tall is not the cheapest.",
        "Kelvo Mini is the cheapest, and has no ice maker.",
        "Nothing is known of its noise.",
    ],
)
def test_what_the_rows_or_the_catalogue_bear_out_is_kept(fridges, text, among):
    assert faults(fridges, text, among=among) == [None]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Norda Tall is obviously the cheapest.", "a wrong comparison: cheapest"),
        ("Polar One is the cheapest.", "a wrong comparison: cheapest"),
        ("It is cheaper than Polar One.", "a wrong comparison: cheaper"),
        ("Norda Tall costs $999.", "a figure that no row gives: $999"),
        ("It costs $249.", "a figure that no row gives: $249"),
        ("Norda Tall costs $110.", "a figure that no row gives: $110"),
        ("Its price is 110.", "a figure that no row gives: 110"),
        ("Norda Tall costs $1500.", "a figure that no row gives: $1500"),
        ("F2 costs $999, and Polar One costs $1,299.", "a figure that no row gives: $999"),
        ("Polar One is fine, but Norda Tall uses 150 kWh.", "a figure that no row gives: 150"),
        ("Norda Tall runs for 45 a year.", "a figure that no row gives: 45"),
        ("Kelvo Mini has 64 shelves.", "a figure that no row gives: 64"),
        ("Polar One has 12 shelves.", "a figure that no row gives: 12"),
        ("The kettle cost $249.", "a figure that no row gives: $249"),
        ("You bought 18 things.", "a figure that no row gives: 18"),
        ("You bought nine things.", "a figure that no row gives: nine"),
        ("Norda Tall has an ice maker.", "a wrong feature: ice maker"),
        ("Try the Frostline instead.", "a word that no row has: Frostline"),
        ("Frostline is a good one.", "a word that no row has: Frostline"),
        ("Try model x9000 instead.", "a word that no row has: x9000"),
    ],
)
def test_what_they_do_not_is_dropped(fridges, text, fault):
    assert faults(fridges, text) == [fault]


def test_an_answer_about_no_item_is_still_checked(fridges):
    found = faults(fridges, "You bought 7. You bought 8. You bought 7.", picks=())
    assert found == [None, "a figure that no row gives: 8", "a repeat"]


def test_an_answer_from_no_rows_is_still_checked(fridges):
    verdicts = Checker(fridges.catalogue, [], "Which?", []).judge("It costs $9. I do not know.")
    assert [bool(verdict.fault) for verdict in verdicts] == [True, False]
