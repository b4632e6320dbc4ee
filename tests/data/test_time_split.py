"""The default split, and the visits that it must not cut."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recpilot_jax import RecPilotError, prepare_log
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.run.setup.run_data import _trainable
from tests.fixtures import DAY

START = 20_150 * DAY


@pytest.fixture
def split(tmp_path):
    def prepared(log, **options):
        if isinstance(log, list):
            log = pd.DataFrame(log, columns=["user", "item", "action", "time"])
        prepare_log(log, tmp_path / "data", **options)
        return Dataset(tmp_path / "data")

    return prepared


def days_of(dataset, role):
    return dataset.timeline.day[dataset.role[dataset.timeline.session] == role]


def test_all_users_are_cut_at_one_time(shop, split):
    dataset = split(shop.log)
    train, validation, test = (days_of(dataset, role) for role in list(Role)[:3])
    assert train.max() <= validation.min() and validation.max() <= test.min()
    assert 0.78 < dataset.summary["training_events"] / dataset.summary["read"]["events"] <= 0.8
    by_user = split(shop.log, split="last_purchase")
    assert days_of(by_user, Role.TRAIN).max() > days_of(by_user, Role.TEST).min()


def test_one_time_buyers_are_trained_on_and_tested(split):
    rows = [("regular", "TEA", "purchase", START + day * DAY) for day in range(7)]
    rows += [(f"u{n}", "MUG", "purchase", START + n * DAY // 3 + 60) for n in range(20)]
    dataset = split(rows)
    assert dataset.tokens.num_items == 2
    start, end = dataset.history_span(dataset.sessions(Role.TEST))
    assert (start == end).any()
    _trainable(dataset)


@pytest.mark.parametrize("days", [3, 30])
def test_every_part_gets_purchases_though_times_are_dates_and_sales_stop(split, days):
    rows = [(n, "a", "purchase", START + n % days * DAY) for n in range(300)]
    rows += [(n, "a", "click", START + (days + n % 5) * DAY) for n in range(300)]
    _trainable(split(rows))


def test_places_in_an_order_are_split_by_user(split):
    rows = [(user, "a", "purchase", place) for user in range(9) for place in range(4 + user)]
    assert split(rows, sessions="event").config.split == "last_purchase"


def test_a_log_of_one_day_names_the_flag_with_which_it_trains(split):
    random = np.random.default_rng(0)
    times = START + random.integers(DAY, size=22_000)
    rows = [(n % 2000, n % 7, "click" if n % 3 else "purchase", t) for n, t in enumerate(times)]
    with pytest.raises(RecPilotError, match="--sessions 30m"):
        split(rows)
    _trainable(split(rows, sessions="30m"))


def test_a_log_of_one_moment_names_the_gin_file_with_which_it_trains(split):
    rows = [(user, "a", "purchase", START) for user in range(9)]
    with pytest.raises(RecPilotError, match=r"data/everything\.gin"):
        split(rows)
    _trainable(split(rows, holds_out=False))


def sessions_of(split, times, **options):
    log = times if hasattr(times, "columns") else [("u", "a", "purchase", time) for time in times]
    return split(log, holds_out=False, min_item_events=1, **options)


@pytest.mark.parametrize(
    ("times", "options", "sessions"),
    [
        (["18:50-05:00", "18:55-05:00", "19:05-05:00"], {}, 1),
        (["12:00-05:00", "23:00-05:00"], {}, 1),
        (["08:00 +0900", "20:00 +0900"], {}, 1),
        (["12:00-05:00", "23:00-05:00"], {"time_zone": "UTC"}, 2),
        (["23:50Z", "24:10Z"], {}, 1),
        (["23:00Z", "24:10Z"], {}, 2),
        (["23:55-05:00", "24:05-05:00"], {}, 1),
    ],
)
def test_a_day_goes_by_a_rows_own_offset_and_never_ends_within_a_visit(
    split, times, options, sessions
):
    written = [f"2025-03-01T{x[:5]}:00{x[5:]}".replace("01T24", "02T00") for x in times]
    assert len(sessions_of(split, written, **options).role) == sessions


def test_a_model_keeps_its_logs_offset_for_times_that_name_none(split):
    dataset = sessions_of(split, ["2025-03-01 18:50:00 -0500"])
    assert (dataset.format.time_zone, dataset.clickstream.hour.tolist()) == ("Etc/GMT+5", [18])


@pytest.mark.parametrize(
    "zone", ["America/New_York", datetime.timezone(-datetime.timedelta(hours=5))]
)
@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas])
def test_a_dataframes_zone_counts_as_its_rows_offsets(split, zone, kind):
    times = pd.to_datetime(["2025-03-01 12:00", "2025-03-01 23:00"]).tz_localize(zone)
    log = kind(pd.DataFrame({"user": "u", "item": ["a", "b"], "action": "purchase", "time": times}))
    assert sessions_of(split, log).clickstream.hour.tolist() == [12, 23]


def test_days_never_go_back_between_offsets(split):
    dataset = sessions_of(split, ["2025-03-02T08:00:00+09:00", "2025-03-01T20:00:00-05:00"])
    assert np.diff(dataset.timeline.day).tolist() in ([], [0])


def test_ottos_days_are_berlins(split):
    events = [
        {"aid": 1, "ts": int(START + hour * 3600) * 1000, "type": "orders"} for hour in (20, 23.5)
    ]
    assert (
        len(
            sessions_of(
                split, pl.DataFrame({"session": [0], "events": [events]}), format="otto"
            ).role
        )
        == 2
    )


def test_the_cuts_fall_between_days_where_they_can(split):
    hours = [
        (user, "a", "purchase", START + hour * 3600)
        for user in range(5)
        for hour in range(0, 14 * 24, 4)
    ]
    assert split(hours).summary["sessions"] == {
        "train": 55,
        "validation": 5,
        "test": 5,
        "context": 5,
    }
