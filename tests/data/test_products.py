"""Shopify's variants and GA4's several ids become products. The rows are made up."""

import json

import pandas as pd
import pytest

from recpilot_jax import prepare_log
from recpilot_jax.data.reading.catalogue import read_listing
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.data.store import Dataset

PRODUCTS = """\
Handle,Title,Published,Option1 Value,Option2 Value,Variant SKU,Variant Inventory Qty,\
Variant Compare At Price,Variant Price,Image Src,Status
hoodie,Hoodie,TRUE,S,Red,,2,60,45,https://example.com/1.jpg,active
hoodie,,,M,Red,,3,50,40,,
hoodie,,,,,,,,,https://example.com/2.jpg,
shirt,Shirt,true,S,,TEE,1,,20,,active
shirt,,,M,,TEE,1,,20,,
cap,Cap,true,Default Title,,'30235,1,,9,,active
old-cap,Cap (copy),false,Default Title,,'30235,1,,9,,active
sock,Sock,true,Default Title,,SAME,1,,3,,active
lace,Lace,true,Default Title,,SAME,1,,2,,active
scarf,Scarf,true,Long,,SC-L,1,,9,,draft
scarf,,,Short,,SC-S,1,,9,,
"""
LINES = {
    ("Hoodie - S / Red", ""): "hoodie",
    ("Hoodie - XXL", ""): "hoodie",
    ("Shirt - M", "TEE"): "shirt",
    ("An earlier title", "30235"): "cap",
    ("Sock", "SAME"): "sock",
    ("Lace", "SAME"): "lace",
    ("Scarf - Short", "SC-S"): "scarf",
    ("Deleted", "GONE"): "GONE",
}
ALL = {"holds_out": False, "min_item_events": 1}


@pytest.fixture
def products(tmp_path):
    (tmp_path / "products.csv").write_text(PRODUCTS)
    return tmp_path / "products.csv"


def orders():
    lines = enumerate([*LINES, ("Tip", ""), ("Route Package Protection", "ROUTEINS")])
    rows = [(f"#{n}", f"{n}@example.com", "2025-03-04 07:00:00 -0500", 1, *x) for n, x in lines]
    names = "Name", "Email", "Created at", "Lineitem quantity", "Lineitem name", "Lineitem sku"
    return pd.DataFrame(rows, columns=names)


def items_in_order(folder):
    dataset = Dataset(folder)
    return [dataset.item_ids[item] for item in dataset.timeline.item]


def test_a_product_has_one_row_with_its_cheapest_price(products):
    listing = read_listing(products, FORMATS["shopify"])
    assert list(listing.fields) == ["cap", "hoodie", "lace", "shirt", "sock"]
    assert listing.withdrawn == {"old-cap", "scarf"}
    assert listing.fields["hoodie"] == {
        **{"title": "Hoodie", "published": "TRUE", "status": "active", "variant sku": None},
        **{"option1 value": "M|S", "option2 value": "Red", "variant inventory qty": "5"},
        **{"variant compare at price": "50", "variant price": "40"},
        "image src": "https://example.com/1.jpg",
    }


def test_orders_match_their_products_by_sku_or_by_name(products, tmp_path):
    summary = prepare_log(orders(), tmp_path / "data", "shopify", items=products, **ALL)
    assert items_in_order(tmp_path / "data") == list(LINES.values())
    assert (summary["dropped"]["fees"]["rows"], summary["catalogue"]["log_items_not_listed"]) == (
        2,
        2,
    )
    aliases = Dataset(tmp_path / "data").aliases()
    assert [aliases.item_of(sku or name, name) for name, sku in LINES] == list(LINES.values())
    assert aliases.item_of("TEE") == "shirt"


def test_naming_the_column_of_skus_keeps_each_variant(products, tmp_path):
    products.write_text("Handle,Title,Variant SKU,Status\ntea,Tea,T1,active\ntea,,T2,\ntea,,,\n")
    layout = FORMATS["shopify"].with_options(item_columns={"item": "Variant SKU"})
    row = {"title": "Tea", "handle": "tea", "status": "active"}
    assert read_listing(products, layout).fields == {"T1": row, "T2": row}


@pytest.fixture(params=["json", "parquet"])
def ga4(request, tmp_path):
    events = [
        ("view_item", "MUG-01", "Mug", 7),
        ("view_item", "PEN-A", "Pen", 7),
        ("view_item", "PEN-B", "Pen", 7),
        ("add_to_cart", None, "Mug", 7),
        ("view_item", "(not set)", "Cap", 8),
        ("purchase", "9001", "Mug", 8),
        ("purchase", "PEN-B", "Pen", 8),
    ]
    rows = [
        {
            "user_pseudo_id": "1.2",
            "event_name": name,
            "event_timestamp": 1741089600_000000 + n,
            "event_params": [
                {"key": "page", "value": {"string_value": "/", "int_value": None}},
                {"key": "ga_session_id", "value": {"string_value": None, "int_value": session}},
            ],
            "items": [{"item_id": id, "item_name": title}],
        }
        for n, (name, id, title, session) in enumerate(events)
    ]
    path = tmp_path / "events"
    if request.param == "json":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        pd.DataFrame(rows).to_parquet(path)
    return path


def test_ga4s_purchases_join_the_views_of_the_same_name(ga4, tmp_path):
    prepare_log(ga4, out := tmp_path / "data", "ga4", sessions="column", **ALL)
    assert items_in_order(out) == ["MUG-01", "PEN-A", "PEN-B", "MUG-01", "Cap", "MUG-01", "PEN-B"]
    assert Dataset(out).timeline.session.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert Dataset(out).aliases().item_of("9001") == "MUG-01"


def test_ga4s_items_take_the_ids_of_a_catalogue_with_their_titles(ga4, tmp_path):
    feed = pd.DataFrame(
        {"id": ["9001", "PEN-A", "PEN-B", "C"], "title": ["Mug", "Pen", "Pen", "Cap"]}
    )
    prepare_log(ga4, out := tmp_path / "data", "ga4", items=feed, **ALL)
    assert items_in_order(out) == ["9001", "PEN-A", "PEN-B", "9001", "C", "9001", "PEN-B"]


def test_a_listed_item_that_nobody_views_is_not_joined_to_its_namesake(ga4, tmp_path):
    feed = pd.DataFrame({"id": ["MUG-01", "9001", "PEN-A", "PEN-B", "Cap"]})
    feed["title"] = ["Mug", "Mug", "Pen", "Pen", "Cap"]
    prepare_log(ga4, out := tmp_path / "data", "ga4", items=feed, **ALL)
    assert items_in_order(out)[-2] == "9001"


def test_a_name_that_only_one_customer_has_is_not_stored(products, tmp_path):
    log = orders().replace({"Hoodie - XXL": "Hoodie - engraved for Jane"})
    prepare_log(log, tmp_path / "data", "shopify", items=products, **ALL)
    assert "jane" not in str(Dataset(tmp_path / "data").aliases()).lower()
