from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.data.store import Dataset
from tests.fixtures import DAY

HOUR = 3600
# Tab s2 is opened while s1 is still in use.
TIMES = [15 * HOUR, 15 * HOUR + 60, 15 * HOUR + 1860, 17 * HOUR, DAY + HOUR, 3 * DAY]
LOG = pd.DataFrame(
    {"user": "u", "item": list("abcdef"), "action": ["click"] * 5 + ["purchase"], "time": TIMES}
).assign(tab=["s1", "s2", "s1", "s3", "s3", "s4"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abcd e f"),
        ({"time_zone": "Asia/Shanghai"}, "abc de f"),
        ({"sessions": "30m"}, "abc d e f"),
        ({"sessions": "29m"}, "ab c d e f"),
        ({"sessions": "event"}, "a b c d e f"),
        ({"columns": {"session": "tab"}}, "abc de f"),
    ],
)
def test_each_rule_for_sessions(options, expected, tmp_path):
    other_user = LOG.assign(user="v", time=LOG.time + 3 * DAY)
    prepare_log(pd.concat([other_user, LOG]), tmp_path, min_item_events=1, **options)
    dataset = Dataset(tmp_path)
    items = np.array(dataset.item_ids)[dataset.timeline.item]
    spans = zip(*dataset.span(np.arange(len(dataset.role))), strict=True)
    assert ["".join(items[start:end]) for start, end in spans] == expected.split() * 2


def test_a_row_that_is_in_the_log_twice_is_never_its_own_history(tmp_path):
    summary = prepare_log(pd.concat([LOG, LOG]), tmp_path, sessions="event", min_item_events=1)
    assert sum(summary["sessions"].values()) == len(LOG)


def test_it_can_prepare_into_the_working_folder_and_names_a_bad_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for floor in (2, 1):
        prepare_log(pd.concat([LOG, LOG]), ".", min_item_events=floor)
    assert Dataset(Path()).config.min_item_events == 1
    with pytest.raises(RecPilotError, match="The option session:"):
        prepare_log(LOG, ".", session="30m")


def test_a_session_that_runs_into_the_held_out_days_is_not_trained_on(tmp_path):
    earlier = pd.DataFrame([{"user": "v", "item": "a", "action": "click", "time": 0, "tab": "t"}])
    options = {"columns": {"session": "tab"}, "holdout_days": 1, "min_item_events": 1}
    log = pd.concat([LOG.assign(time=[*TIMES[:5], 2 * DAY]), earlier])
    prepare_log(log, tmp_path, **options)
    assert Dataset(tmp_path).role.tolist() == [0, 3, 2, 0]
