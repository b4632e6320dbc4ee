import pytest

from recpilot_jax.reports import builtin
from recpilot_jax.reports.case import make_case
from recpilot_jax.reports.grounding import Grounding
from tests.reports import shop

# Item 1: Arvenna, 500, 300 l, B, frost free, 40 dB.    Item 2: Brulo, 300, 200 l, C, 44 dB.
# Item 3: Coldwick, 900, 500 l, A, frost free, 38 dB.   Item 4: Brulo, 700, 400 l, B, 42 dB.
TRUE = [
    "Item 2 is the cheapest, at 300.",
    "It costs 300 and has 200 litres.",
    "Brulo Two fridge is the best choice for you.",
    "The Brulo Two is cheaper than Item 1.",
    "It is less expensive than the others.",
    "It is not frost free, but it has the lowest price (300).",
    "Coldwick No. 3 fridge is the quietest, at 38 dB, and has energy class A.",
    "Item 3 is the most efficient, while Item 2 is the most affordable.",
    "Item 1 is frost free and comes from Arvenna.",
    "It is cheaper than Item 3 at 900.",
    "It is the best value.",
    "If price matters to you, Item 2 is the best choice.",
    "Item 2 suits you best, with the lowest price, 300, and 200 litres.",
    "Item 3 has as many litres as any, and the frost free feature.",
    "It does not have the frost free feature.",
]
FALSE = [
    "Item 2 costs 299.",
    "Item 2 costs 500.",
    "Item 2 has 300 litres.",
    "Item 2 has a price of 200.",
    "Item 2 has 200 kg.",
    "Item 2 has two litres.",
    "Item 2 costs three hundred.",
    "Item 2 is 300 cheaper.",
    "Item 2 costs less than 300.",
    "Item 2 is 30% off.",
    "Item 1 is the cheapest.",
    "The cheapest is Item 1.",
    "Item 3 is the best value with the best energy class.",
    "Item 2 is the most expensive.",
    "Item 2 is the least affordable.",
    "Item 2 is not the cheapest.",
    "Item 2 is quieter than Item 1.",
    "Item 1 is cheaper than the others.",
    "Item 2 is cheaper and larger than Item 1.",
    "Item 2 has the lowest price and noise.",
    "Item 2 has a high energy class.",
    "Item 2 has energy class A.",
    "Item 2 is frost free.",
    "Item 1 is not frost free.",
    "Item 1 is the only frost free one.",
    "Item 2 is from Arvenna.",
    "Item 2 is from Miele.",
    "Item 2 has an ice maker.",
    "Item 2 and Item 1 cost 300.",
    "All of them cost 300.",
    "Item 9 is the cheapest.",
    "The Brulo Six fridge is the cheapest.",
    "Dovrin Five oven is a good choice.",
    "Item 4 is the best choice for you.",
    "You viewed Item 2 and bought it.",
    "Item 2 is at https://shop.example/2.",
    "Item 2 is <b>the cheapest</b>.",
    "Item 2 is the cheapest, and",
    "None.",
    "If noise matters to you, Item 2 is the best.",
    "Item 2 has a noise of 44 dB, the best of all.",
    "Item 4 has as many litres as any.",
    "Item 2 is cheaper than Item 3 by 900.",
    "Item 2 costs 300, as do all of them.",
    "A is the energy class of Item 2.",
    "Item 2 has energy class a.",
    "Item 2 is frost free so you do not need to.",
    "Item 3 is the budget option.",
    "Item 2 is on offer.",
    "Item 2 is top rated.",
    "Item 2 has the lowest price as well as noise.",
    "Item 2 has the lowest price, 300, and the noise too.",
    "You should buy Item 3 instead.",
]


def judge(text, pick=1, catalogue=None):
    case = make_case(shop.record(), catalogue or shop.catalogue())
    return Grounding(case, builtin.ratings(case)).judge(text, pick)


def kept(*args, **settings):
    return [verdict.sentence for verdict in judge(*args, **settings) if not verdict.fault]


@pytest.mark.parametrize("sentence", TRUE)
def test_what_the_catalogue_bears_out_is_kept(sentence):
    assert [verdict.fault for verdict in judge(sentence)] == [None]


@pytest.mark.parametrize("sentence", FALSE)
def test_anything_else_is_dropped(sentence):
    assert kept(sentence) == []


def test_it_means_the_last_item_that_the_reader_sees():
    assert kept("Item 3 has 500 litres. It costs 900.")[1:] == ["It costs 900."]
    assert kept("Item 3 has 501 litres. It costs 900.") == []
    assert kept("Item 3 has 500 litres. It costs 300.")[1:] == []


def test_names_and_currencies_are_the_catalogues():
    assert kept("item 2 costs $300.00.") == ["Brulo Two fridge costs 300."]
    euros = shop.catalogue("item,title,price\n1,Ax,€5\n2,Bx,€3\n3,Cx,€4\n")
    assert kept("Item 2 costs $3.", catalogue=euros) == ["Bx costs €3."]


def test_a_preference_may_compare_but_holds_no_figure_or_claim():
    assert kept("You want a cheaper, quieter fridge from Brulo.", None)
    assert kept("You are looking for a fridge that is frost free.", None)
    for claim in (
        "You want one under 400.",
        "You want Item 1, the cheapest.",
        "It is cheap.",
        "You want a quiet fridge, and the Brulo is the quietest.",
        "Your top pick has the most litres.",
        "You did buy a Brulo before.",
    ):
        assert kept(claim, None) == []


def test_nothing_is_the_cheapest_beside_a_price_that_cannot_be_read():
    catalogue = shop.catalogue(shop.CSV.replace(",900,", ",from 100,"))
    assert catalogue.unread["price"] == ["from 100"]
    assert kept("Item 2 is the cheapest.", catalogue=catalogue) == []
    case = make_case(shop.record(), catalogue)
    assert "of those that can be compared" in builtin.why_best(case, 1, ("price",))
    dashed = shop.catalogue(shop.CSV.replace(",900,", ',"100,-",'))
    assert kept("Item 3 is the cheapest.", catalogue=dashed)
