"""The advice of a report: what it picks, what it leaves out, and when it has nothing to say."""

import asyncio
import dataclasses

import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.reports import rendering
from recpilot_jax.reports.evolution import Feedback, learn
from recpilot_jax.reports.language import Language
from tests.fixtures import DAY
from tests.reports import shop

CSV = """item,title,category,brand,price,load_kg,energy_class
a,Dear dryer,dryer,Arvenna,389,6,E
b,Good dryer,dryer,Brulo,309,7,D
c,Big dryer,dryer,Coldwick,700,9,A
x,Arvenna filter,filter,Arvenna,9,,
y,Brulo filter,filter,Brulo,5,,
s,Soap,soap,Dovrin,3,,
t,Tea,tea,Elquist,2,,
u,Oil,oil,Fenmoor,4,,
v,Rice,rice,Glimra,1,,
w,Salt,salt,Halvo,1,,
"""
TOGETHER = "goes with t: shoppers bought them together 9 times"
NEW_YEAR = 1_767_225_600


@pytest.fixture
def agent(agent):
    return dataclasses.replace(agent, catalogue=shop.catalogue(CSV))


def written(agent, items, history="", **each):
    """The history is as in "click a 0, purchase b 7", with days of 2026."""
    record = shop.raw_record(items=items, history="") | {"trajectories": []}
    record["candidates"] = [{"item": x, "score": -n / 2} | each for n, x in enumerate(items)]
    record["history"] = [
        {"action": action, "item": item, "time": NEW_YEAR + int(day) * DAY}
        for action, item, day in map(str.split, filter(None, history.split(",")))
    ]
    return shop.write(agent, shop.RecordToReport(**record))


def tell(agent, **feedback):
    return asyncio.run(learn(agent, Feedback(user="ann", **feedback)))


def test_a_pick_is_beaten_outright_only_for_a_stated_reason_of_the_shoppers(agent):
    report = written(agent, "abc", "click a 0, click b 0")
    assert report.top_pick.item == report.ranking[0].item == "b"
    assert "It has the lowest price here (309)." in report.top_pick.reason.text
    assert report.path.dropped["a"].endswith("and is worse in nothing.")
    report = written(agent, "abc", "click b 0, cart a 0")
    assert report.top_pick.item == "a" and "Your cart holds Dear dryer." in report.intent.text
    assert "on paper, but this is the one that you put in your cart" in report.top_pick.reason.text
    assert "In your cart" in rendering.as_html(report)


def test_after_a_purchase_comes_what_goes_with_it_and_not_a_second_one(agent):
    report = written(agent, "byxc", "click b 0, purchase a 0")
    page = rendering.as_html(report)
    assert (report.top_pick.item, report.worth_sending) == ("x", True)
    assert "You last bought Dear dryer." in page
    assert not any(title in page for title in ("Good dryer", "Big dryer", "Brulo filter"))
    assert not written(agent, "bc", "click b 0, purchase a 0").worth_sending
    assert written(agent, "ax", "purchase a 0").top_pick.item == "x"
    assert "Soap" not in rendering.as_html(written(agent, "xs", "purchase a 0", because_of="a"))
    assert written(agent, "bc", "purchase a 0, click b 9, click c 9").top_pick.item == "b"


def test_a_regular_shop_says_what_is_due_and_has_one_thing_to_try(agent):
    history = "purchase s 0, purchase u 0, purchase s 7, purchase t 7, purchase s 14, purchase t 15"
    report = written(agent, "stuvw", history)
    assert report.items["t"].why == (
        "You last bought it on January 16, 2026, 8 days after the time before. "
        "It is due around January 24, 2026."
    )
    assert [row.item for row in written(agent, "utsvw", history).ranking[:2]] == ["u", "s"]
    lapsed = written(agent, "stuvw", f"{history}, purchase t 40").items["s"].why
    assert lapsed.startswith("You used to buy it about every 7 days")
    assert report.top_pick.reason.text == (
        "You buy it about every 7 days, and last did on January 15, 2026. "
        "It is due around January 22, 2026."
    )
    page = rendering.as_html(written(agent, "tvsuw", history, because_of="t", reason=TOGETHER))
    assert page.index("One thing to try") < page.index("Rice") and "Salt" not in page


def test_a_wide_category_with_only_prices_is_split_by_its_titles(agent):
    text = """item,title,category,brand,price
a,Acme Black Tee,wear,(not set),20
b,Acme Black Socks,wear,(not set),5
c,Acme Red Tee,wear,(not set),15
d,Acme Black Mug,home,Acme,9
e,Acme Red Mug,home,Acme,9"""
    report = written(dataclasses.replace(agent, catalogue=shop.catalogue(text)), "abc", "click a 0")
    assert sorted(row.item for row in report.compared) == ["a", "c"]
    assert "not set" not in rendering.as_html(report)


def test_products_that_were_bought_under_one_title_are_listed_once_and_with_no_id(agent):
    text = "item,title,category,brand\n71,Beer,ale,X\n72,Beer,ale,Y\n73,Beer,keg,X\n8,Tea,tea,X"
    history = "purchase 71 0, purchase 72 0, purchase 73 0, purchase 8 0, purchase 71 9"
    agent = dataclasses.replace(agent, catalogue=shop.catalogue(text))
    report = written(agent, ["71", "72", "73", "8"], history)
    assert [item.title for item in report.items.values()] == ["Beer", "Tea"]


@pytest.mark.parametrize(
    ("items", "history"),
    [("st", ""), ("s", "purchase s 0"), ("s", "click s 0"), ("st", "click s 0")],
)
def test_a_page_that_tells_the_shopper_nothing_is_not_worth_sending(agent, items, history):
    assert not written(agent, items, history).worth_sending


def test_no_card_only_ties_with_the_pick_or_is_headed_by_what_it_is_worse_in(with_llm, llm_server):
    text = (
        "item,title,price,energy_class,noise_db\n1,One,300,A,40\n2,Two,100,D,40\n3,Three,900,E,50"
    )
    llm_server.script = [{"aspects": [["energy_class", "price"], ["noise_db"]]}]
    agent = dataclasses.replace(with_llm(), catalogue=shop.catalogue(text))
    tied = rendering.as_html(written(agent, "123"))
    assert "If one thing matters most" not in tied
    text = text.replace("300,A", "900,A").replace("900,E", "500,G")
    llm_server.script = [{"aspects": [["energy_class", "price"]]}]
    agent = dataclasses.replace(with_llm(), catalogue=shop.catalogue(text))
    ((title, best),) = [(x.title, x.best.item) for x in written(agent, "123").aspects]
    assert (title, best) == ("Lowest price", "2")


def test_the_page_follows_its_lesson_and_shows_it_only_in_its_own_language(agent):
    assert written(agent, "bc").top_pick.item == "b"
    lesson = tell(agent, bought=["c"]).lesson
    report = written(agent, "bc")
    assert report.top_pick.item == "c" and report.experiences == [lesson]
    spanish = written(dataclasses.replace(agent, language=Language("es")), "bc")
    assert spanish.top_pick.item == "c" and not spanish.experiences


def test_late_feedback_is_about_the_report_before_the_purchase(agent):
    before = written(agent, "bc", "click b 0")
    written(agent, "cb", "click b 0, purchase b 1, click c 2")
    outcome = tell(agent, bought=["b"])
    assert outcome.report == before.id and not outcome.experience


def test_links_come_from_a_template_and_relative_addresses_are_counted():
    catalogue = shop.catalogue("item,title,image\na/1,A,/img/1.jpg\n")
    catalogue.link_by("https://shop.example/p/{item}")
    assert catalogue.items(["a/1"])[0].link == "https://shop.example/p/a%2F1"
    assert catalogue.without_addresses() == {"image": ["/img/1.jpg"]}
    with pytest.raises(RecPilotError, match="--link must be"):
        catalogue.link_by("javascript:{item}")


def test_a_regular_shop_is_sent_a_week_before_its_pick_is_due(agent):
    history = "purchase s 0, purchase t 0, purchase t 60, purchase u 100, purchase s 110"
    report = written(agent, "stu", history)
    assert (report.top_pick.item, str(report.send_on)) == ("t", "2026-04-24")
    assert "Soap" not in rendering.as_html(report)
    assert str(written(agent, "stu", f"{history}, click u 118").send_on) == "2026-05-02"
    weekly = "purchase t 0, purchase s 0, purchase t 7, purchase s 8, purchase s 16"
    assert str(written(agent, "st", weekly).send_on) == "2026-01-23"


def test_a_habit_ends_when_the_shopper_switches_to_a_substitute(agent):
    history = "purchase x 0, purchase x 30, purchase x 60"
    assert "It is due" in written(agent, "x", history).items["x"].why
    assert "You used to" in written(agent, "x", f"{history}, purchase y 70").items["x"].why


def test_with_no_categories_a_price_is_compared_only_between_items_of_one_name(agent):
    text = "item,title,price\na,Warm jacket,95\nb,Grey joggers,37\nc,Rain jacket,60"
    report = written(dataclasses.replace(agent, catalogue=shop.catalogue(text)), "abc", "click a 0")
    assert sorted(row.item for row in report.compared) == ["a", "c"]


def test_an_item_that_was_passed_over_is_neither_the_pick_nor_a_card(agent):
    assert written(agent, "bc", "click b 0").top_pick.item == "b"
    tell(agent, bought=["c"])
    report = written(agent, "bc", "click b 0")
    assert "b" not in [x.best.item for x in report.aspects] and not report.worth_sending
    assert "but you have passed it over" in written(agent, "ba", "click b 0").top_pick.reason.text
