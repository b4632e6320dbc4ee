import pandas as pd
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.data.reading.formats import FORMATS, LogFormat
from tests.data.reading.logs import HEADER, events, read

LOG = pd.DataFrame(
    {
        "user": ["u", "u", "U", "bot", "u"],
        "item": list("abcde"),
        "action": ["view", "purchase", "purchase", "view", "purchase"],
        "time": ["2025-03-01", "2025-03-02", "2025-03-03 23:30Z", "2025-03-04", "9999-12-31"],
        "Order Qty": [None, "1,5", "(2)", "1,000", "-1"],
        "country": ["DE", "de", "FR", None, "FR"],
    }
)


@pytest.mark.parametrize(
    ("keep", "items"),
    [
        ("order_qty>0", "abd"),
        ("country=de", "ab"),
        ("country!=fr", "abd"),
        ({"country": ""}, "d"),
        ("user!=bot|u", "c"),
        ("action=click", "ad"),
        ("action=view and time>=2025-03-02", "d"),
        ("time<2025-03-04", "ab"),
        ({"country": "'; DROP TABLE read; --", "item": "a"}, ""),
    ],
)
def test_only_the_rows_that_meet_a_condition_are_kept(keep, items):
    options = {"action_names": {"view": "click"}, "time_zone": "Europe/Berlin", "keep": keep}
    options["include_rows"] = ["returns"]
    if not items:
        with pytest.raises(RecPilotError, match=r"no events. 5 row.* they do not meet country="):
            read(LOG, **options)
        return
    found, left_out = read(LOG, **options)
    assert "".join(event[1] for event in found) == items
    assert left_out.rows["filtered_rows"] == 5 - len(items)


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("colour=red", "no column 'colour', which --keep names"),
        ("country>3", "row 1: 'DE' cannot be compared"),
        ("order qty>5", "row 4: '1,000' cannot be compared"),
        ("time<soon", "needs a number or a time"),
        ("time<2026", "could be a date or seconds"),
        ("country", "Cannot read the condition"),
    ],
)
def test_a_condition_that_cannot_be_applied_is_refused(keep, message):
    with pytest.raises(RecPilotError, match=message):
        read(LOG, action_names={"view": "click"}, keep=keep)


def test_a_later_log_inherits_conditions_except_those_that_would_drop_its_new_rows():
    options = {"keep": "quantity>0 and time<2025-01-01", "max_user_events": 5}
    stored = LogFormat(**FORMATS["default"].with_options(**options).as_stored())
    later = stored.remembered({})
    assert list(map(str, later.conditions)) == ["quantity>0"] and not later.max_user_events
    assert not stored.remembered({"keep": ""}).with_options(keep="").conditions


def test_guests_are_left_out_or_kept_under_another_column(tmp_path):
    text = "user,item,action,time,cookie\nNA,a,click,1,c1\n\\N,b,click,1,c2\n,c,click,1,c3\n"
    with pytest.raises(RecPilotError, match=r"user is missing.*user=user\|COLUMN.*--missing_val"):
        events(tmp_path, text)
    found, left_out = read(tmp_path / "log.csv", missing_values=["\\N"])
    assert [event[0] for event in found] == ["NA"] and left_out.rows["missing_ids"] == 2
    found = events(tmp_path, text, missing_values=["\\N"], columns={"user": "user|cookie"})
    assert [event[0] for event in found] == ["NA", "c2", "c3"]


@pytest.mark.parametrize("rows", ["u,a,click,soon\n" * 3, "u,a,order,1\n"])
def test_skipping_is_not_advised_for_many_rows_or_for_a_whole_action(tmp_path, rows):
    with pytest.raises(RecPilotError, match="Broken rows") as refusal:
        events(tmp_path, HEADER + "u,a,click,1\n" + rows)
    assert "--skip_bad_rows" not in str(refusal.value)
