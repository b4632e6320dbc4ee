import duckdb
import pandas as pd
import pytest

from recpilot_jax import RecPilotError, prepare_log

CLEAN = 'item,title,price\n007,"Kettle, 1.7 l",29\n7,Café,\n'
ROWS = [("007", "Kettle, 1.7 l", "29"), ("7", "Café", None)]


@pytest.fixture
def stored(shop, tmp_path):
    def prepare_with(items, **options):
        if isinstance(items, str | bytes):
            (tmp_path / "items").write_bytes(items.encode() if isinstance(items, str) else items)
            items = tmp_path / "items"
        summary = prepare_log(shop.log, tmp_path / "out", items=items, **options)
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


def test_attributes_may_have_any_name(shop, tmp_path):
    items = pd.DataFrame({"item": ["a", "b"], "title": "x", "rowid": 0, "_kind": 1, "_row": 2})
    assert prepare_log(shop.log, tmp_path, items=items)["catalogue"]["items"] == 2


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
        ("8,Toaster, red,9", "it has more than 3 fields"),
    ],
)
def test_a_broken_row_is_refused_or_counted(stored, tmp_path, row, message):
    with pytest.raises(RecPilotError, match=f"line 4: {message}"):
        stored(CLEAN + row)
    assert [path.name for path in tmp_path.iterdir()] == ["items"]
    rows, dropped = stored(CLEAN + row, skip_bad_rows=True)
    assert rows == ROWS and dropped["bad_rows"] == 1
