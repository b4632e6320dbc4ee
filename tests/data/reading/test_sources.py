"""Folders, workbooks, archives, dataframes and lists of items."""

import datetime
import errno
import json
import os
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.data.reading.id_lists import read_ids
from tests.data.reading.logs import CLEAN, EVENTS, HEADER, events, read

TABLE = pd.DataFrame(
    {"user": "u1", "item": ["007", "é"], "action": ["click", "purchase"]}
    | {"time": [1511544070, 1511544071], "shop": ["north", "south"]}
)


@pytest.mark.parametrize("columns", [["shop"], ["item", "action"]])
def test_a_partitioned_folder_is_read_whole_with_the_columns_in_its_names(tmp_path, columns):
    TABLE.to_parquet(folder := tmp_path / "events [1]", partition_cols=columns)
    for stray in ("_SUCCESS", ".part-0.crc", "_temporary/0/part-0.csv"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("junk")
    (folder / "part-1.csv").touch()
    for data in (folder, tmp_path / "events*" / "*"):
        assert sorted(read(data)[0]) == EVENTS
    assert read(folder, keep="shop=south")[0] == EVENTS[1:]
    assert not DataInput(folder).is_prepared


def test_a_folder_that_is_not_a_log_says_what_it_is(tmp_path, shop_data):
    with pytest.raises(RecPilotError, match="no files in"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(RecPilotError, match="a Delta table"):
        read(tmp_path)
    with pytest.raises(RecPilotError, match="is prepared data"):
        read(shop_data.folder)


def test_parquet_with_no_suffix_and_a_zip_of_one_file(tmp_path):
    TABLE.to_parquet(tmp_path / "000000000000")
    TABLE.to_csv(tmp_path / "log.zip")
    assert read(tmp_path / "000000000000")[0] == read(tmp_path / "log.zip")[0] == EVENTS
    with zipfile.ZipFile(tmp_path / "log.zip", "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(RecPilotError, match="holds 2 files"):
        read(tmp_path / "log.zip")


@pytest.mark.parametrize(
    "table",
    [
        TABLE.set_index("user"),
        TABLE.set_index(["user", "item"]),
        TABLE.set_index("item", drop=False),
        TABLE.assign(z=1j, o=object(), s=pd.arrays.SparseArray([0, 1]), p=pd.Period("2025-03")),
        pd.concat([TABLE, TABLE[["shop"]], pd.DataFrame({0: [1, 2]})], axis=1),
        pl.from_pandas(TABLE).with_columns(pl.Series("o", [object(), object()])),
    ],
)
def test_a_dataframes_index_is_read_and_its_unused_columns_never_matter(table):
    assert read(table)[0] == EVENTS


def test_a_catalogue_may_have_its_ids_as_the_index():
    items = pd.DataFrame({"title": ["Tea"]}, pd.Index(["007"], name="item"))
    assert read_fields(items, FORMATS["default"]) == {"007": {"title": "Tea"}}


def test_a_list_of_items_is_an_event_for_each(tmp_path):
    basket = {"user": "u", "item": ["a", 7], "action": "cart", "time": 5}
    visit = {"user": "u", "item": ["c", "d"], "action": ["click", "purchase"], "time": [6, 7]}
    single = {"user": "u", "item": "[e]", "action": "cart", "time": 8}
    text = "".join(json.dumps(row) + "\n" for row in (basket, visit, single))
    found = [(item, action, time // 10**6) for _, item, action, time in events(tmp_path, text)]
    assert found == [("a", 2, 5), ("7", 2, 5), ("c", 0, 6), ("d", 3, 7), ("[e]", 2, 8)]
    with pytest.raises(RecPilotError, match="line 4: cannot read the time"):
        events(tmp_path, text + json.dumps(visit | {"time": [6]}))

    table = pd.DataFrame([basket | {"item": ["a", "b c"]}])
    expected = [("u", "a", 2, 5 * 10**6), ("u", "b c", 2, 5 * 10**6)]
    assert read(table)[0] == events(tmp_path, table.to_csv()) == expected


def test_a_field_of_an_object_is_named_with_a_dot(tmp_path):
    row = {"user": "u", "product": {"id": 7}, "action": "cart", "time": 5}
    columns, expected = {"item": "product.id"}, [("u", "7", 2, 5 * 10**6)]
    assert events(tmp_path, json.dumps(row), columns=columns) == expected
    assert read(pl.DataFrame([row]), columns=columns)[0] == expected


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_each_sheet_that_has_the_columns(tmp_path, caplog):
    header, time = HEADER.strip().split(","), datetime.datetime(2017, 11, 24, 17, 21, 10)
    path = workbook(
        tmp_path / "log.xlsx",
        Notes=[["Exported on Friday"]],
        One=[["Orders"], [], header, ["u1", "007", "click", time], ["Total", None, None, 1]],
        Two=[header, ["u1", "é", "purchase", 1511544071]],
    )
    assert read(path)[0] == EVENTS and "not 'Notes'" in caplog.text
    workbook(path, One=[header, ["u1", 7, "click", time], ["u1", 2.0**60, "click", time]])
    with pytest.raises(RecPilotError, match=r"sheet 'One', line 3: the id .* was rounded"):
        read(path)
    path.write_text(CLEAN)
    with pytest.raises(RecPilotError, match="as a workbook"):
        read(path)


def test_a_workbook_as_a_catalogue_and_as_a_list(tmp_path):
    rows = [["item", "title", "price"], [4006381333931, "Pen", 1.5], ["007", "Tea", 3]]
    path = workbook(tmp_path / "items.xlsx", Items=rows)
    assert read_fields(path, FORMATS["default"]) == {
        "4006381333931": {"title": "Pen", "price": "1.5"},
        "007": {"title": "Tea", "price": "3"},
    }
    assert read_ids([path], FORMATS["default"]).shared == ["4006381333931", "007"]
    assert read_ids([workbook(path, Ids=[[7], ["a"]])], FORMATS["default"]).shared == ["7", "a"]


def test_a_full_disk_is_not_blamed_on_the_log(shop, tmp_path, monkeypatch):
    def copy(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("shutil.copyfileobj", copy)
    with pytest.raises(RecPilotError, match=f"Cannot write.* {tmp_path}.*No space left") as refusal:
        prepare_log(shop.log, tmp_path / "out")
    assert str(shop.log) not in str(refusal.value) and not list(tmp_path.iterdir())
