"""Each named format on its publisher's own file, against a count made without our reader."""

import collections
import csv
import gzip
import json

import duckdb
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.data.reading.catalogue import read_catalogue
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import FORMATS


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        if "json" in path.name:
            objects = map(json.loads, file)
            return [row | event for row in objects for event in row.get("events", [{}])]
        return list(csv.DictReader(file, range(5) if "taobao" in str(path) else None))


# The file, its user, item and action columns, and its words for click, favorite, cart, purchase.
LOGS = {
    "tmall2014": ("tmall2014/*.csv", "user_id", "brand_id", "type", "0 2 3 1"),
    "taobao": ("formats/taobao/*", 0, 1, 3, "pv fav cart buy"),
    "tmall-ijcai15": ("formats/tmall-ijcai15/*", "user_id", "item_id", "action_type", "0 3 1 2"),
    "tianchi-mobile": ("formats/tianchi*/*user*", "user_id", "item_id", "behavior_type", "1 2 3 4"),
    "retailrocket": (
        "formats/retail*/*",
        "visitorid",
        "itemid",
        "event",
        "view - addtocart transaction",
    ),
    "rees46": ("formats/rees46/*", "user_id", "product_id", "event_type", "view - cart purchase"),
    "otto": ("formats/otto/*", "session", "aid", "type", "clicks - carts orders"),
    "movielens": ("movielens-small/ratings.csv", "userId", "movieId", None, "None"),
    "amazon": ("amazon-gift-cards/Gift*", "reviewerID", "asin", None, "None"),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_real_log_has_the_counts_of_an_independent_reading(name, real_data, tmp_path):
    pattern, user, item, action, words = LOGS[name]
    (path,) = real_data.glob(pattern)
    rows = rows_of(path)
    users, items = (len({row[column] for row in rows}) for column in (user, item))
    actions = collections.Counter(str(row.get(action)) for row in rows)
    read = prepare_log(path, tmp_path, name, min_item_events=1)["read"]
    assert (read["events"], read["users"], read["items"]) == (len(rows), users, items)
    assert list(read["actions"].values()) == [actions[word] for word in words.split()]


def test_a_sample_that_is_too_small_is_refused_with_its_counts(real_data, tmp_path):
    with pytest.raises(RecPilotError, match=r"too small.*100 events.*93 users and 97 items"):
        prepare_log(real_data / "formats/retailrocket/events.csv", tmp_path, "retailrocket")


@pytest.mark.parametrize(
    ("name", "pattern", "column"),
    [
        ("movielens", "movielens-small/movies.csv", "movieId"),
        ("amazon", "amazon-gift-cards/meta*", "asin"),
        ("amazon2023", "formats/amazon2023/*", "parent_asin"),
        ("tianchi-mobile", "formats/tianchi-mobile/*item*", "item_id"),
    ],
)
def test_a_real_catalogue_has_all_its_items(name, pattern, column, real_data):
    (path,) = real_data.glob(pattern)
    with connect() as database:
        read_catalogue(database, path, FORMATS[name])
        found = [item for (item,) in database.rows("SELECT item FROM catalogue")]
    assert sorted(found) == sorted({row[column] for row in rows_of(path)})


@pytest.mark.parametrize(
    ("name", "header", "catalogue"),
    [
        (
            "recbole",
            "user_id:token\titem_id:token\ttimestamp:float",
            "item_id:token\ttitle:token_seq",
        ),
        ("amazon2023", "user_id\tparent_asin\ttimestamp", "parent_asin\ttitle"),
        (
            "completejourney",
            "household_id\tproduct_id\ttransaction_timestamp",
            "product_id\tproduct_type",
        ),
    ],
)
def test_a_log_of_purchases_alone(name, header, catalogue, tmp_path):
    (tmp_path / "log").write_text(header + "".join(f"\nu\ti\t2017-01-0{n}" for n in (1, 2, 3)))
    (tmp_path / "items").write_text(catalogue + "\ni\tTea")
    out = tmp_path / "out"
    summary = prepare_log(tmp_path / "log", out, name, items=tmp_path / "items", min_item_events=1)
    assert summary["read"]["actions"] == {"purchase": 3} and summary["sessions"]["test"] == 1
    assert duckdb.read_parquet(str(out / "catalogue.parquet")).fetchall() == [("i", "Tea")]
