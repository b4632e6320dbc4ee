import dataclasses

import pytest

from tests.reports import shop

OVENS = shop.CSV + "6,Dovrin Six oven,oven,Dovrin,350,50,B,,\n"


def written(agent, record, text=OVENS):
    agent = dataclasses.replace(agent, catalogue=shop.catalogue(text))
    return shop.write(agent, shop.RecordToReport(**record))


@pytest.mark.parametrize(
    ("history", "action", "situation", "intent", "compared"),
    [
        ("", "click", "new", "We do not know your tastes yet", "123"),
        ("2", "click", "next", "based on your history", "123"),
        ("23", "purchase", "next", "You last bought Coldwick", "123"),
        ("23", "click", "choice", "looking at our fridge range", "123"),
        ("56", "click", "choice", "looking at our oven range", "56"),
        ("1155", "purchase", "next", "You last bought Dovrin", "123"),
        ("1156", "purchase", "regular", "what you usually buy", "1"),
    ],
)
def test_what_is_being_chosen_goes_by_evidence(agent, history, action, situation, intent, compared):
    report = written(agent, shop.raw_record(items="15263", history=history, action=action))
    assert report.situation == situation and intent in report.intent.text
    assert sorted(row.item for row in report.compared) == list(compared)
    assert report.ranking[0].item == report.top_pick.item in compared


def test_the_true_reason_comes_first(agent):
    record = shop.raw_record(items="12563", history="1115546", action="purchase")
    record["candidates"][1] |= {"because_of": "4"}
    record["candidates"][4] |= {"reason": "among the 5% most popular items", "because_of": 7}
    report = written(agent, record)
    assert report.top_pick.reason.text == "You have bought it 3 times."
    assert [report.items[item].why for item in "253"] == [
        "It may suit you, since you bought Brulo Four fridge.",
        "You have bought it twice.",
        "It is among our most popular items.",
    ]


def test_a_pick_that_was_not_listed_first_says_why(agent):
    text = "item,title,price,litres\n1,Dear,900,100\n2,Cheap,100,300\n"
    reason = written(agent, shop.raw_record(items="12", history=""), text).top_pick.reason.text
    assert "ahead of Dear, since it has a lower price and a larger capacity" in reason


@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        ("click 5, click 2, purchase 5, purchase 1", "21"),
        ("click 1, purchase 2", ""),
        ("click 1, purchase 2, purchase 1", ""),
    ],
)
def test_the_path_buys_the_pick_and_no_other_or_is_left_out(agent, steps, shown):
    record = shop.raw_record()
    pairs = (step.split() for step in steps.split(", "))
    record["trajectories"][0]["steps"] = [{"action": own, "item": item} for own, item in pairs]
    report = written(agent, record)
    assert "".join(step.item for step in report.path.steps) == shown


def test_a_kind_that_is_a_code_is_not_named_and_a_rounded_difference_is_none(agent):
    rows = "1,A,41.0,4.3333,1080p,1e30", "2,B,41.0,4.3281,720p," + "9" * 30
    text = "\n".join(["item,title,category,rating,screen,serial", *rows])
    report = written(agent, shop.raw_record(items="12", history="12"), text)
    assert (report.heading, report.items["1"].shown["screen"]) == ("Your shortlist", "1080p")
    assert "rating" not in [column.name for column in report.attributes]
    assert len(shop.catalogue(text).shelf(report.kind)) == 2
