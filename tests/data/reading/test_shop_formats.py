"""Named formats on made-up rows, laid out as their publishers describe them."""

import json

import pyarrow as pa
import pytest

from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import FORMATS
from tests.data.reading.logs import events, read

NOON = 1741089600_000000


def catalogue(tmp_path, text, name, encoding="utf-8", **options):
    (tmp_path / "items").write_text(text, encoding)
    return read_fields(tmp_path / "items", FORMATS[name].with_options(**options))


def test_ga4_as_json_lines_and_as_a_table(tmp_path):
    def event(name, *ids):
        return {
            "event_date": "20250304",
            "event_timestamp": str(NOON),
            "event_name": name,
            "event_params": [{"key": "ga_session_id", "value": {"int_value": "1"}}],
            "user_id": None,
            "user_pseudo_id": "10.1700000000",
            "items": [{"item_id": id, "item_name": id, "quantity": "1"} for id in ids],
        }

    rows = [event("page_view"), event("click"), event("view_item_list", "a", "b")]
    rows += [event("view_item", "a"), event("add_to_cart", "(not set)"), event("refund", "a")]
    rows += [event("add_to_wishlist", "b"), event("purchase", "a", "b")]
    expected = [("10.1700000000", *x, NOON) for x in (("a", 0), ("b", 1), ("a", 3), ("b", 3))]
    assert events(tmp_path, "\n".join(map(json.dumps, rows)), "ga4") == expected
    assert read(pa.Table.from_pylist(rows), "ga4")[0] == expected


def test_shopifys_later_lines_of_an_order_take_its_first_lines_fields(tmp_path):
    text = """Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,\
Cancelled at
#1004,a@example.com,paid,2025-03-04 07:00:00 -0500,1,Tea,T1,
#1004,,,,2,Gift wrap,,
#1003,b@example.com,refunded,2025-03-04 07:00:00 -0500,1,Tea,T1,
#1003,b@example.com,,2025-03-04 07:00:00 -0500,1,Mug,M1,
#1002,c@example.com,pending,2025-03-04 07:00:00 -0500,1,Tea,T1,2025-03-05 07:00:00 -0500
#1002,c@example.com,,2025-03-04 07:00:00 -0500,1,Mug,M1,
#1001,,paid,2025-03-04 07:00:00 -0500,1,Mug,M1,
"""
    (tmp_path / "orders").write_text(text)
    found, left_out = read(tmp_path / "orders", "shopify")
    assert found == [("a@example.com", item, 3, NOON) for item in ("T1", "Gift wrap")]
    assert (left_out.rows["returns"], left_out.rows["missing_ids"]) == (4, 1)


@pytest.mark.parametrize("names", ["InvoiceNo,CustomerID", "Invoice,Customer ID"])
def test_online_retail_leaves_out_cancellations_and_guests(tmp_path, names):
    text = f"""{names},StockCode,Description,Quantity,InvoiceDate
1,10001,20001A,£5 VOUCHER,6,3/4/2025 12:00
C2,10001,20001A,£5 VOUCHER,-1,3/14/2025 9:00
3,,20002,MUG,1,3/14/2025 9:00
"""
    for encoding in ("utf-8-sig", "cp1252"):
        assert events(tmp_path, text.encode(encoding), "online-retail") == [
            ("10001", "20001A", 3, NOON)
        ]


def test_hm_keeps_its_articles_leading_zero(tmp_path):
    text = "t_dat,customer_id,article_id,price,sales_channel_id\n2025-03-04,00ab,0100000001,0.05,2"
    assert events(tmp_path, text, "hm") == [("00ab", "0100000001", 3, NOON - 12 * 3600 * 10**6)]
    articles = "article_id,prod_name\n0100000001,Scarf\n"
    assert catalogue(tmp_path, articles, "hm") == {"0100000001": {"title": "Scarf"}}


def test_the_old_movielens_files_have_no_header(tmp_path):
    expected = [("1", "7", 3, 978300760_000000)]
    assert events(tmp_path, "1\t7\t5\t978300760\n", "movielens-100k") == expected
    assert events(tmp_path, "1::7::5::978300760\n", "movielens-1m") == expected

    film = "7|Été, Un (1995)|01-Jan-1995||link|0|1" + "|0" * 17
    row = catalogue(tmp_path, film, "movielens-100k", "latin-1")["7"]
    assert (row["title"], row["action"], row["western"]) == ("Été, Un (1995)", "1", "0")
    films = "7::Été: Un, Deux, Trois::Comedy|Drama|War\n8::Hiver::Drama\n"
    row = {"title": "Été: Un, Deux, Trois", "genres": "Comedy|Drama|War"}
    assert catalogue(tmp_path, films, "movielens-1m", "latin-1")["7"] == row
    assert (
        catalogue(tmp_path, films, "default", item_header=["item", "title", "genres"])["7"] == row
    )


def test_a_catalogue_with_backslashes_and_a_total(tmp_path):
    text = 'item,title,price\n7,"TV 32\\", black",199\n8\u00a0,Tea,3\nTotal,,202\n'
    assert catalogue(tmp_path, text, "default") == {
        "7": {"title": 'TV 32", black', "price": "199"},
        "8": {"title": "Tea", "price": "3"},
    }
    assert "Total" in catalogue(tmp_path, "item,title\n8,Tea\nTotal,Toothpaste\n", "default")
