import datetime

import pytest

from recpilot_jax import RecPilotError
from tests.data.reading.logs import HEADER, events, read

SPELLINGS = {
    "2025-03-04 00:00:00": """4 Mar 2025|04-MAR-25|March 4, 2025|Tuesday, 4th March 2025
        |4. Mar. 2025|2025.03.04|2025年3月4日|2025-Mar-04|2025-03-04 12:00 AM|2025. 03. 04.""",
    "2025-03-04 15:04:05": """Mar 4, 2025, 3:04:05\u202fPM|04-MAR-25 03.04.05.000000 PM
        |Tue, 04 Mar 2025 16:04:05 +0100|04/Mar/2025:10:04:05 -0500|Tue Mar  4 15:04:05 2025
        |Tue Mar 04 2025 16:04:05 GMT+0100 (Central European Standard Time)|20250304T150405
        |Tue Mar 04 15:04:05 +0000 2025|2025-03-04 16:04:05 CET|2025-03-04 15:04:05,000
        |2025-03-04 15:04:05.000 Z|2025-03-04 15:04:05 +0000 UTC|2025-03-04-15.04.05.000000
        |2025-03-04T16:04:05+01:00[Europe/Paris]|4 March 2025 at 3:04:05 p.m.|1.741100645E9
        |4 Mar 2025 16:04:05 Europe/Paris|1,741,100,645""",
    "2025-09-04 12:30:00": "Sept 4 2025 12:30pm",
}


def log_of(times):
    return HEADER + "".join(f'u,a,click,"{time.strip()}"\n' for time in times)


def moments(found):
    return [f"{datetime.datetime.fromtimestamp(x[3] / 1e6, datetime.UTC):%F %T}" for x in found]


def test_a_time_with_one_reading_is_read(tmp_path):
    meant = {x.strip(): moment for moment, own in SPELLINGS.items() for x in own.split("|")}
    found = moments(events(tmp_path, log_of(meant)))
    assert dict(zip(meant, found, strict=True)) == meant


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["04/03/2025", "25/03/2025"], {}),
        (["3/4/25 0:00", "3/25/25 12:00:00 AM"], {}),
        (["4.3.2025 01:00", "25.3.2025 01:00"], {"time_zone": "Europe/Berlin"}),
        (["20250304", "20250325.0"], {}),
        (["20250304000000", "20250325000000"], {}),
        (["45720", "45741,0"], {"time_format": "excel"}),
        (["4032025", "25032025"], {"time_format": "%d%m%Y"}),
        (["2025-03-04 05:30 IST", "25 Mar 2025 5:30 IST"], {"time_zone": "Asia/Kolkata"}),
    ],
)
def test_the_other_rows_or_a_flag_settle_a_date(tmp_path, times, options):
    found = moments(events(tmp_path, log_of(times), **options))
    assert found == ["2025-03-04 00:00:00", "2025-03-25 00:00:00"]


def test_the_other_files_settle_a_file_of_one_day(tmp_path):
    for name, day in (("a", "03/04/2025"), ("b", "03/25/2025"), ("c", "2025-05-06")):
        (tmp_path / name).write_text(log_of([day]))
    assert [x[5:10] for x in moments(read(tmp_path)[0])] == ["03-04", "03-25", "05-06"]
    (tmp_path / "d").write_text(log_of(["25/03/2025"]))
    with pytest.raises(RecPilotError, match="'03/04/2025' is ambiguous"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["03/04/2025", "05/04/2025"], "--time_format '%d/%m/%Y' or '%m/%d/%Y'"),
        (["25.03.04"], "--time_format '%d.%m.%y' or '%y.%m.%d'"),
        (["25/03/2025", "03/26/2025"], "two orders"),
    ],
)
def test_ambiguous_dates_are_refused_and_never_skipped(tmp_path, times, message):
    (tmp_path / "log.csv").write_text(log_of(["2025-01-01", *times]))
    with pytest.raises(RecPilotError, match=message):
        read(tmp_path / "log.csv", skip=True)


@pytest.mark.parametrize("time", ["31 Feb 2025", "4 Mar", "4 Marx 2025", "4 Mar 2025 15:00 PM"])
def test_what_is_no_time_is_named(tmp_path, time):
    with pytest.raises(RecPilotError, match=f"line 3: cannot read the time '{time}'"):
        events(tmp_path, log_of(["1 Mar 2025", time]))


def test_tmall_dates_that_lost_their_leading_zero(tmp_path):
    text = "user_id,item_id,time_stamp,action_type\n1,2,626,0\n1,2,111,0\n1,2,1111,2\n"
    found = moments(events(tmp_path, text, "tmall-ijcai15"))
    assert [x[:10] for x in found] == ["2014-06-26", "2014-01-11", "2014-11-11"]


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Date,Time", "2025-03-01,08:10:00", {}),
        ("time,date", "8:10 AM,1 Mar 2025", {}),
        ("Date,Time", "01/03/2025,08:10", {"time_format": "%d/%m/%Y %H:%M"}),
        ("Order date,Order time", "2025-03-01 00:00:00,08:10", {"columns": {"time": "Order time"}}),
        ("Datum,Zeit", "2025-03-01,08:10", {"columns": {"time": "Zeit", "date": "Datum"}}),
    ],
)
def test_a_date_and_a_time_of_day_are_read_together(tmp_path, header, row, options):
    found = events(tmp_path, f"{header},user,item,action\n{row},u,a,click\n", **options)
    assert moments(found) == ["2025-03-01 08:10:00"]


def test_a_time_of_day_alone_names_the_flag_for_its_date(tmp_path):
    with pytest.raises(RecPilotError, match="--columns date=NAME"):
        events(tmp_path, log_of(["08:10:00"]))
