import io
import json

import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recpilot_jax import RecPilotError
from tests.data.reading.logs import CLEAN, EVENTS, HEADER, events, read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("1511544070", "20171124T172110Z"),
        CLEAN.replace(",", "|").replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        'Shop export, "March"\r\n\r\nsep=;\n' + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,,\n"),
        CLEAN.replace("u1,", "\u00a0u1\u00a0,").replace("purchase", " PUR CHASE"),
        CLEAN.replace("70\n", "70000000\n").replace("71\n", "71000000000\n"),
        CLEAN.replace("1511544070", "2017/11/24 12:21:10 -0500"),
        "".join(
            json.dumps(dict(zip(HEADER.upper().split(","), x.split(","), strict=True))) + "\n\n"
            for x in CLEAN.split()[1:]
        ),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "::"),
        *(CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-32")),
        CLEAN.replace("70\n", "70\n\ufeff" + HEADER),
        CLEAN + "Total,2,,\n",
        CLEAN.replace(",", " | ").replace("time\n", "time\n---+---+---+---\n") + "(2 rows)\n\n",
        CLEAN.replace("\n", ',"TV 32\\", black"\n').replace('"TV 32\\", black"', "note", 1),
        CLEAN.replace("\n", ',"C:\\"\n').replace('"C:\\"', "note", 1),
        pd.read_csv(io.StringIO(CLEAN), dtype=str).to_json(orient="records", indent=2),
        CLEAN.replace(",", " , "),
        CLEAN.replace("user,item", "User,ITEM").replace("click", "Click"),
        CLEAN.replace("\n", "\n\n") + ",,,\n",
        CLEAN.replace("\n", ",extra\n").replace("007", '"007"').rstrip(),
        CLEAN.replace("70\n", "70000\n").replace("71\n", "71.0\n"),
        CLEAN.replace("1511544070", "2017-11-24T17:21:10Z"),
        CLEAN.replace("1511544070", "2017-11-25 01:21:10+08:00"),
        CLEAN.replace("1511544070", "2017-11-24 17:21:10"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert events(tmp_path, text) == EVENTS


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_compressed_file_with_an_awkward_name(tmp_path, suffix):
    with fsspec.open(tmp_path / f"packed.{suffix}", "wb", compression="infer") as file:
        file.write(CLEAN.encode())
    name, packed = f"it's [1]*.csv.{suffix}", (tmp_path / f"packed.{suffix}").read_bytes()
    assert events(tmp_path, packed, name=name) == EVENTS
    with pytest.raises(RecPilotError, match="Cannot read"):
        events(tmp_path, packed[:-12], name=name)


def test_a_glob_of_files_that_were_each_saved_differently(tmp_path):
    (tmp_path / "1.csv").write_text(HEADER + CLEAN.split()[1])
    (tmp_path / "2.csv").write_text("time;action;item;user\n1511544071;purchase;é;u1\n")
    assert read(tmp_path / "*.csv")[0] == EVENTS
    (tmp_path / "3.csv").write_text(HEADER + "u,a,click,1\nu,a,click,soon\n")
    with pytest.raises(RecPilotError, match=r"3\.csv, line 3"):
        read(tmp_path / "*.csv")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, "parquet"])
def test_a_table_with_types_of_its_own(tmp_path, kind):
    times = pd.to_datetime([1511544070, 1511544071], unit="s", utc=True).tz_convert("Asia/Tokyo")
    columns = {"User": [1.0, 1.0], "item": [7, 2**62], "action": ["click", "purchase"]}
    columns["time"] = list(times.to_pydatetime())
    if kind == "parquet":
        pd.DataFrame(columns).to_parquet(data := tmp_path / "log.parquet")
    else:
        data = kind(columns)
    assert read(data)[0] == [("1", "7", *EVENTS[0][2:]), ("1", str(2**62), *EVENTS[1][2:])]


def test_nested_events_in_json_and_in_a_table(tmp_path):
    steps = [{"aid": 10**20, "ts": 5, "type": "clicks"}, {"aid": 2, "ts": 6, "type": "orders"}]
    text = json.dumps({"session": 0, "events": steps})
    expected = [("0", str(10**20), 0, 5 * 10**6), ("0", "2", 3, 6 * 10**6)]
    assert events(tmp_path, text, "otto") == expected
    assert read(pa.table({"session": [0], "events": [steps[1:]]}), "otto")[0] == expected[1:]
    with pytest.raises(RecPilotError, match="line 3: it is not a JSON object"):
        events(tmp_path, f"{text}\n\n{text[:-3]}", "otto")


def test_flags_settle_columns_actions_times_zones_and_encodings(tmp_path):
    text = "u1;24.11.2017 18:21:10;007;1\nu1;24.11.2017 18:21:11;é;2.0\nu1;;x;3\n"
    options = {
        "header": ["Who", "When", "SKU", "Code"],
        "columns": {"user": "who", "item": "sku", "action": "code", "time": "when"},
        "action_names": {"1": "click", "2": "purchase", "3": "skip"},
        "time_format": "%d.%m.%Y %H:%M:%S",
        "time_zone": "Europe/Berlin",
    }
    for encoding in ("cp1252", "utf-16"):
        assert events(tmp_path, text.encode(encoding), encoding=encoding, **options) == EVENTS


def test_a_negative_code_is_its_own_action(tmp_path):
    text = HEADER + "u,a,1,1\nu,a,-1,2\nu,a,-1.0,2\n"
    found = events(tmp_path, text, action_names={"1": "purchase", "-1": "click"})
    assert [event[2] for event in found] == [3, 0, 0]


def test_floats_that_have_lost_digits_are_refused():
    table = pd.DataFrame({"user": ["u"], "item": [7], "action": "click", "time": 1511544070})
    with pytest.raises(RecPilotError, match="cannot read the time"):
        read(table.astype({"time": "float32"}))
    with pytest.raises(RecPilotError, match="was rounded"):
        read(table.assign(item=2.0**60))


def test_quotes_as_plain_text(tmp_path):
    text = CLEAN.replace("\n", ',"Weird" Al\n').replace(',"Weird" Al', ",note", 1)
    with pytest.raises(RecPilotError, match="--no_quotes"):
        events(tmp_path, text)
    assert events(tmp_path, text, no_quotes=True) == EVENTS


def test_broken_rows_are_named_by_their_line_or_skipped_and_counted(tmp_path):
    text = 'A title\n\nuser,item,action,time,note\nu1,007,click,1511544070,"two\nlines"\n\n,,\n'
    text += "u1,x,click,1,a,b\nu1,é,purchase,1511544071\nu1,y,click\n"
    with pytest.raises(
        RecPilotError, match=r"line 8: it has more than 5 fields.*2 of 5.*--skip_bad"
    ):
        events(tmp_path, text)
    found, left_out = read(tmp_path / "log.csv", skip=True)
    assert found == EVENTS
    assert [left_out.rows[x] for x in ("title_lines", "empty_rows", "bad_rows")] == [1, 1, 2]


def test_an_open_quote_never_swallows_the_rows_after_it(tmp_path):
    (tmp_path / "log.csv").write_text('user,item,action,time,note\nu,a,click,1,"5\nu,b,click,2,x\n')
    with pytest.raises(RecPilotError, match=r"(?i)line:? 2"):
        read(tmp_path / "log.csv", skip=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_zone": "Mars/Olympus"}, "Unknown --time_zone"),
        ({"time_format": "%Q"}, "Bad --time_format"),
        ({"encoding": "klingon"}, "unknown encoding"),
        ({"columns": {"sku": "item"}}, "--columns has no 'sku'"),
        ({"action_names": {"click": "look"}}, "'look', which is not among"),
        ({"sessions": "30"}, "--sessions must be"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, message):
    with pytest.raises(RecPilotError, match=message):
        events(tmp_path, CLEAN, **options)


def test_ids_stay_as_typed(tmp_path):
    ids = ["007", "7", "NA", "12345678901234567890", "0", "#1", "'a'", "1e3", "a;b"]
    text = HEADER + "".join(f"{item},{item},click,1\n" for item in ids)
    assert [event[:2] for event in events(tmp_path, text)] == [(item, item) for item in ids]


def test_tmall2014_in_both_spellings_of_its_dates(tmp_path):
    text = "user_id,brand_id,type,visit_datetime\n1,2,1,6-4\n1,2,3,6月4日\n"
    time = 1401840000_000000
    assert events(tmp_path, text, "tmall2014") == [("1", "2", 3, time), ("1", "2", 2, time)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no events"),
        (CLEAN.replace("item", "sku"), "no column 'item'.*sku.*--format.*--columns"),
        (
            CLEAN + "u2,a,view,5\nu2,a,view,6\n",
            "line 4: unknown action 'view'.*--action_names.*2 of 4",
        ),
        (CLEAN + "u2,a,click,yesterday\n", "line 4: cannot read the time 'yesterday'"),
        (CLEAN + "u2,a,click,03/04/20 9:30\n", "--time_format '%d/%m/%y %H:%M' or '%m/%d"),
        (CLEAN + "u2,a,click,1.51154E+09\n", "line 4: cannot read the time"),
        (HEADER + "u2,a,\x1b[2J,5\n", r"unknown action '\?\[2J'"),
        (CLEAN + "u2,a,click,0\n", "line 4: cannot read the time '0'.*--time_format epoch"),
        (CLEAN + "u2,a,click,2020-07-01 12:00:00 BST\n", "line 4: cannot read the time"),
        (CLEAN + "u2,a,click,7/1/2020 3:00 PM\n", "%I:%M %p"),
        (CLEAN + "u2,1.23457E+12,click,1511544070\n", "line 4: the id .* was rounded"),
        (HEADER + "u,a,click,1111\nu,a,click,0829\n", "0829 could be a date"),
        (HEADER + "u,a,click,2020030409\n", "could be a date.*--time_format %Y%m%d%H,"),
        ('{"user":1,"item":1,"action":"click","time":1}\n{"uid":1}', "line 2: the user is missing"),
        (HEADER + "u2,a,0,5\n", "unknown action '0'.*--action_names"),
        (HEADER + "u2,a,click,43063.72\n", "spreadsheet's day number"),
        ("user,item,Item,action,time\nu,a,b,click,1\n", "2 columns named 'item'"),
        (HEADER + 'u,"{""id"": 1}",click,1\n', "is an object.*item=product.id"),
        (CLEAN + CLEAN + "u2,a,click\n", "line 7: the time is missing"),
        (CLEAN + "u2,a,click,nan\n", "line 4: cannot read the time"),
        (CLEAN + "u2,a,click,infinity\n", "line 4: cannot read the time"),
        (CLEAN + "u2,a,click,1e30\n", "line 4: cannot read the time"),
        (CLEAN + "u2,a,click\n", "line 4: the time is missing"),
        (CLEAN + "u2,,click,5\n", "line 4: the item is missing"),
        (CLEAN.encode("latin-1"), "not UTF-8.*--encoding"),
        (bytes(range(256)) * 9, "not UTF-8"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, text, message):
    with pytest.raises(RecPilotError, match=message):
        events(tmp_path, text)
