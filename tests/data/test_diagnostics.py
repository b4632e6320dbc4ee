"""What is wrong in a log is left out or named, so that the clean log's data is what remains."""

import argparse
import re
import shlex

import pandas as pd
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.cli.data_flags import add_source_flags, format_options
from recpilot_jax.data.store import Dataset
from recpilot_jax.run.summary.terminal import make_console, print_data
from tests.fixtures import DAY

START = 1_740_000_001
CLEAN = pd.DataFrame(
    (f"{user + 1}", f"{(user + n) % 9 + 1:03}", "purchase", START + n * DAY + user, "1")
    for user in range(20)
    for n in range(10)
).set_axis(["user", "item", "action", "time", "Quantity"], axis=1)
ITEMS = pd.DataFrame({"item": [f"{n:03}" for n in range(1, 10)], "title": "Tea"})


def plus(rows, **changes):
    return pd.concat([CLEAN, CLEAN[:rows].assign(**changes)])


def respelt(column, change):
    log = CLEAN.copy()
    log.loc[:2, column] = log.loc[:2, column].map(change)
    return log


def advised(remedy):
    parser = argparse.ArgumentParser()
    add_source_flags(parser)
    flags = re.search("--.*(?= (gives|keeps|would|reads|to) )", remedy)[0]
    return format_options(parser.parse_args(shlex.split(flags)))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    assert prepare_log(CLEAN, folder, items=ITEMS)["warnings"] == []
    return Dataset(folder)


@pytest.mark.parametrize(
    ("log", "items", "kind", "rows"),
    [
        (plus(200), ITEMS, "repeated_rows", 200),
        (respelt("user", lambda id: id + ".0"), ITEMS, "user_spellings", 3),
        (CLEAN.assign(user=CLEAN.user + ".0"), ITEMS, "user_spellings", 200),
        (respelt("user", lambda id: "\uff11"), ITEMS, "user_spellings", 3),
        (respelt("item", lambda id: id[2:] + "\u200b"), ITEMS, "item_spellings", 3),
    ],
)
def test_a_warning_names_the_flag_that_mends_the_log(clean, tmp_path, log, items, kind, rows):
    (warning,) = prepare_log(log, tmp_path, items=items)["warnings"]
    assert (warning["kind"], warning["rows"]) == (kind, rows)
    mended = prepare_log(log, tmp_path, items=items, **advised(warning["remedy"]))
    assert mended["warnings"] == [] and Dataset(tmp_path).fingerprint == clean.fingerprint
    assert Dataset(tmp_path).catalogue().keys() == clean.catalogue().keys()


def test_prepare_ends_with_what_is_wrong_in_the_catalogue(tmp_path, capsys):
    more = {"item": ["Total", "a", "b"], "title": ["9", "CafÃ©", "\\N"]}
    summary = prepare_log(CLEAN, tmp_path, items=pd.concat([ITEMS, pd.DataFrame(more)]))
    kinds = {x["kind"]: x["rows"] for x in summary["warnings"]}
    assert kinds == {"totals": 1, "missing_cells": 1, "garbled_text": 1}
    print_data(make_console(), Dataset(tmp_path))
    assert "Warning    1 row(s) of the catalogue look like a total" in capsys.readouterr().out


def test_an_ordinary_id_na_and_repeats_within_a_day_are_no_faults(tmp_path):
    log = plus(50).replace({"user": {"1": "NA"}}).eval(f"time = time // {DAY} * {DAY}")
    assert prepare_log(log, tmp_path)["warnings"] == []
    (warning,) = prepare_log(plus(200), tmp_path, keep_file_order=True)["warnings"]
    assert warning["rows"] == 200


@pytest.mark.parametrize(
    ("log", "kind", "rows"),
    [
        (plus(7, user="\\N"), "guests", 7),
        (pd.concat([CLEAN, *[CLEAN.assign(user="NULL")] * 4]), "guests", 800),
        (plus(150, user="0"), "guests", 150),
        (plus(4, item="NULL"), "missing_items", 4),
        (plus(4, item="Tip"), "fees", 4),
        (plus(3, Quantity="-1", time=START + 10 * DAY), "returns", 3),
        (plus(1, status="Refunded"), "returns", 1),
        (plus(1, is_returned="TRUE"), "returns", 1),
        (plus(1, cancelled_at="2025-03-04"), "returns", 1),
        (plus(1, time=2_120_000_000), "far_off_times", 1),
        (plus(1, time=START + 60 * DAY), "far_off_times", 1),
        (plus(1, time=1_000_000_000), "far_off_times", 1),
        (plus(40, time=4_102_358_400), "far_off_times", 40),
        (plus(1, is_returned="1.0"), "returns", 1),
        (plus(1, delivery_status="Returned"), "returns", 1),
        (plus(1, Quantity="2-"), "returns", 1),
        (plus(200, user="bot"), "bots", 200),
    ],
)
def test_what_is_not_shopping_is_left_out_and_counted_and_a_flag_keeps_it(
    clean, tmp_path, capsys, log, kind, rows
):
    summary = prepare_log(log, tmp_path, items=ITEMS)
    assert summary["dropped"][kind]["rows"] == rows and not summary["warnings"]
    assert Dataset(tmp_path).fingerprint == clean.fingerprint
    assert all(summary[name] == clean.summary[name] for name in ("cuts", "last_time", "read"))
    print_data(make_console(), Dataset(tmp_path))
    assert re.search(f"Left out   {rows} row.*--include_rows {kind} ", capsys.readouterr().out)
    assert prepare_log(log, tmp_path, include_rows=[kind])["read"]["events"] == len(log)


@pytest.mark.parametrize(
    "log",
    [
        plus(9, discount_amount="-5", time=START + 9).drop(columns="Quantity"),
        plus(9, stock_quantity="-5", time=START + 9).drop(columns="Quantity"),
        plus(9, type="returning", subscription_status="cancelled", time=START + 9),
        plus(9, user="0"),
        CLEAN.assign(price="129,-").drop(columns="Quantity"),
        plus(9, action="click", Quantity="-1"),
    ],
)
def test_what_only_looks_like_a_return_or_a_guest_stays(tmp_path, log):
    assert prepare_log(log, tmp_path)["read"]["events"] == len(log)


def test_a_shop_that_opens_again_keeps_its_newest_events(tmp_path):
    log = pd.concat(
        [CLEAN, CLEAN.eval("time = time + 7"), CLEAN[:120:10].assign(time=START + 60 * DAY)]
    )
    assert prepare_log(log, tmp_path)["read"]["events"] == len(log)


def test_a_few_far_off_rows_are_left_out_though_many_users_have_one(tmp_path):
    busy = [CLEAN.assign(time=CLEAN.time + 60 * n) for n in range(15)]
    log = pd.concat([*busy, CLEAN[:120:10].assign(time=START + 300 * DAY)])
    assert prepare_log(log, tmp_path)["dropped"]["far_off_times"]["rows"] == 12


def test_a_guest_with_an_id_in_another_column_has_that_id(clean, tmp_path):
    log = CLEAN.assign(login=CLEAN.user.where(CLEAN.user > "5", "NULL"))
    prepare_log(log, tmp_path, columns={"user": "login|user"})
    assert Dataset(tmp_path).fingerprint == clean.fingerprint


def test_a_warning_never_shows_a_users_address(tmp_path):
    log = plus(3, user="A@example.com").replace({"user": {"1": "a@example.com"}})
    (warning,) = prepare_log(log, tmp_path)["warnings"]
    assert warning["kind"] == "user_spellings" and "example" not in str(warning)


@pytest.mark.parametrize(
    "items",
    [
        ITEMS.assign(item=range(1, 10)),
        ITEMS.assign(sku=ITEMS.item, item=list("abcdefghi")),
        ITEMS.assign(sku=ITEMS.item, item=[*"abcdefgh", "001"]),
    ],
)
def test_a_catalogue_of_other_ids_is_refused_with_the_flag_that_matches_it(clean, tmp_path, items):
    with pytest.raises(RecPilotError) as refused:
        prepare_log(CLEAN, tmp_path, items=items)
    prepare_log(CLEAN, tmp_path, items=items, **advised(str(refused.value)))
    assert Dataset(tmp_path).catalogue().keys() == clean.catalogue().keys()


def test_no_product_is_barred_because_the_catalogue_damaged_its_id(tmp_path):
    log = pd.concat([CLEAN, CLEAN[:2].assign(item="010")])
    for id, cause in (("10", "--merge_ids"), ("4.00638E+12", "was rounded")):
        items = pd.concat([ITEMS, pd.DataFrame({"item": [id], "title": "Pen"})])
        with pytest.raises(RecPilotError, match=cause):
            prepare_log(log, tmp_path, items=items)


def test_a_catalogue_that_lacks_much_of_the_recent_sales_stops_and_names_the_flag(tmp_path):
    assert prepare_log(CLEAN, tmp_path, items=ITEMS[1:])["catalogue"]["bars_unlisted"]
    with pytest.raises(
        RecPilotError, match=r"lacks 4 item.* may be partial.*--unlisted_items keep"
    ):
        prepare_log(CLEAN, tmp_path, items=ITEMS[4:])
    for choice in ("keep", "bar"):
        found = prepare_log(CLEAN, tmp_path, items=ITEMS[4:], unlisted_items=choice)["catalogue"]
        assert (found["log_items_not_listed"], found["bars_unlisted"]) == (4, choice == "bar")


def test_real_logs_lose_their_fees_and_keep_their_shoppers(real_data, tmp_path):
    prepare_log(real_data / "online-retail/online_retail.csv.gz", tmp_path, "online-retail")
    assert [id for id in Dataset(tmp_path).item_ids if not id[0].isdigit()] == ["PADS"]
    prepare_log(real_data / "formats/otto", tmp_path, "otto")
    assert "0" in Dataset(tmp_path).user_ids
