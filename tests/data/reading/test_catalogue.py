import duckdb
import numpy as np
import pandas as pd
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.catalogue.attribute_codes import AttributeCodes
from recpilot_jax.catalogue.text import item_text
from recpilot_jax.data.store import Dataset

CLEAN = 'item,title,price\n007,"Kettle, 1.7 l",29\n7,Café,\n'
ROWS = [("007", "Kettle, 1.7 l", "29"), ("7", "Café", None)]
LOG = pd.DataFrame({"user": range(20), "item": "007", "action": "purchase"}).eval(
    "time = user * 1e5"
)


@pytest.fixture
def stored(tmp_path):
    def prepare_with(items, **options):
        if isinstance(items, str | bytes):
            (tmp_path / "items").write_bytes(items.encode() if isinstance(items, str) else items)
            items = tmp_path / "items"
        summary = prepare_log(LOG, tmp_path / "out", items=items, **options)
        table = duckdb.read_parquet(str(tmp_path / "out/catalogue.parquet"))
        assert table.columns == ["item", "title", "price"]
        return table.fetchall(), summary["catalogue"]["dropped"]

    return prepare_with


@pytest.mark.parametrize(
    "items",
    [
        CLEAN,
        '\ufeffPrice list\r\n Price ;TITLE;Item;\r\n;;;\r\n;Café ;7\r\n29;Kettle, 1.7 l;"007"\r\n',
        CLEAN + "7,Café,\n",
        '{"item": "007", "title": "Kettle, 1.7 l", "price": 29}\n{"item": 7, "title": "Café"}\n',
        pd.DataFrame({"item": ["007", "7"], "title": [r[1] for r in ROWS], "price": [29, None]}),
    ],
)
def test_a_catalogue_as_people_save_it(stored, items):
    assert stored(items)[0] == ROWS


def test_attributes_may_have_any_name(tmp_path):
    items = pd.DataFrame({"item": ["007", "7"], "title": "x", "rowid": 0, "_kind": 1, "_row": 2})
    assert prepare_log(LOG, tmp_path, items=items)["catalogue"]["items"] == 2


def test_its_own_columns_and_encoding(stored):
    items = CLEAN.replace("item,title", "sku,name").encode("cp1252")
    with pytest.raises(RecPilotError, match="--item_encoding"):
        stored(items)
    with pytest.raises(RecPilotError, match=r"no column 'item', 'title'.*--item_columns"):
        stored(items, item_encoding="cp1252")
    columns = {"item": "sku", "title": "name"}
    assert stored(items, item_encoding="cp1252", item_columns=columns)[0] == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,Toaster,", "an earlier row describes the item '7'"),
        (",Toaster,9", "the item is missing"),
        ("8" * 1001 + ",Toaster,9", "the item has over 1,000 bytes"),
        ("8,Toaster, red,9", "it has more than 3 fields"),
    ],
)
def test_a_broken_row_is_refused_or_counted(stored, tmp_path, row, message):
    with pytest.raises(RecPilotError, match=f"line 4: {message}"):
        stored(CLEAN + row)
    assert [path.name for path in tmp_path.iterdir()] == ["items"]
    rows, dropped = stored(CLEAN + row, skip_bad_rows=True)
    assert rows == ROWS and dropped["bad_rows"] == 1


def test_a_cell_of_a_typed_table_has_the_limit_of_a_line(stored):
    items = pd.DataFrame({"item": ["007"], "title": "x" * 10**7, "price": 1})
    with pytest.raises(RecPilotError, match="row 1: a value has over 2,000,000 bytes"):
        stored(items)


def test_a_feed_in_xml_is_refused_as_xml(stored):
    with pytest.raises(RecPilotError, match=r"is XML .* tab-separated text\.$"):
        stored('<?xml version="1.0"?>\n<rss><channel><item><g:id>7</g:id></item></channel></rss>')


@pytest.mark.parametrize("written", [list, str, lambda row: str(list(map(float, row)))])
def test_another_column_of_vectors_is_stored_and_never_read_as_text(tmp_path, written):
    vectors = list(map(written, np.random.default_rng(0).normal(size=(2, 64))))
    items = pd.DataFrame({"item": ["007", "7"], "title": "Tea", "vector": vectors})
    (warning,) = prepare_log(LOG, tmp_path, items=items)["warnings"]
    listed = list(Dataset(tmp_path).catalogue().values())
    assert warning["kind"] == "vectors" and all(row["vector"] for row in listed)
    assert {item_text(row) for row in listed} == {"Tea"} and not AttributeCodes.learn(
        listed * 2
    ).size
