import gzip

import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.data.formats import FORMATS
from recpilot_jax.data.log import read_log
from recpilot_jax.data.tables import connect

HEADER = "user,item,action,time\n"
CLEAN = HEADER + "u1,007,click,1511544070\nu1,é,purchase,1511544071\n"
EVENTS = [("u1", "007", 0, 1511544070_000000), ("u1", "é", 3, 1511544071_000000)]


def events(tmp_path, text, layout="default", name="log.csv"):
    path = tmp_path / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    with connect() as connection:
        read_log(connection, path, FORMATS[layout])
        return connection.sql(
            'SELECT "user", item, action, time FROM events ORDER BY row'
        ).fetchall()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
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


def test_a_compressed_file_and_an_awkward_name(tmp_path):
    assert events(tmp_path, gzip.compress(CLEAN.encode()), name="it's [1]*.csv.gz") == EVENTS


def test_ids_stay_as_typed(tmp_path):
    ids = ["007", "7", "NA", "12345678901234567890", "null", "#1", "'a'", "1e3", "a;b"]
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
        (CLEAN.replace("item", "sku"), "no column 'item'.*sku.*--format"),
        (CLEAN + "u2,a,view,5\nu2,a,view,6\n", "row 3: unknown action 'view'.*1 more"),
        (CLEAN + "u2,a,click,yesterday\n", "row 3: cannot read the time 'yesterday'"),
        (CLEAN + "u2,a,click,03/04/2020\n", "row 3: cannot read the time"),
        (CLEAN + "u2,a,click,nan\n", "row 3: cannot read the time"),
        (CLEAN + "u2,a,click,infinity\n", "row 3: cannot read the time"),
        (CLEAN + "u2,a,click,1e30\n", "row 3: cannot read the time"),
        (CLEAN + "u2,a,click\n", "row 3: the time is missing"),
        (CLEAN + "u2,,click,5\n", "row 3: the item is missing"),
        (HEADER + "u2,a,click,20140604\n", "could be a date or epoch seconds"),
        (CLEAN.encode("latin-1"), "UTF-8"),
        (bytes(range(256)) * 9, "Cannot read|no column"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, text, message):
    with pytest.raises(RecPilotError, match=message):
        events(tmp_path, text)
