"""Named feature columns, and logs of visitors who never come back."""

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError
from recpilot_jax.data.features import MISSING, NUMBER_ROWS, feature_place
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.policy.batch import FEATURE_ROWS
from tests.fixtures import DAY, visitors

LOG = pd.DataFrame(
    {"user": "u", "item": list("abc"), "action": "purchase", "time": [0, DAY, 2 * DAY]}
    | {"Unit Count": [1, None, 2.5], "device": ["phone", "PHONE", ""], "other": list("xyz")}
)


def prepare(log, folder, **options):
    recpilot_jax.prepare_log(log, folder, min_item_events=1, **options)
    return Dataset(folder)


def test_near_numbers_get_near_places_and_text_stays_clear_of_them():
    places = [feature_place(text) for text in ("-1e99", "-2", "0", "19.99", "20", "500", "1e99")]
    assert places == sorted(places) and (places[0], places[-1]) == (1, NUMBER_ROWS)
    assert places[4] - places[3] < 0.01 and feature_place("20.0") == places[4]
    assert NUMBER_ROWS < feature_place("Phone") == feature_place("phone") < FEATURE_ROWS
    assert feature_place("") == feature_place(None) == feature_place("NaN") == MISSING


def test_only_named_columns_are_read_and_they_are_part_of_the_data(tmp_path):
    named = prepare(LOG, tmp_path / "named", features=["unit_count", "device"])
    phone, one, more = map(feature_place, ("phone", "1", "2.5"))
    np.testing.assert_allclose(named.clickstream.features, [[one, phone], [0, phone], [more, 0]])
    plain, changed = (prepare(x, tmp_path / "x").fingerprint for x in (LOG, LOG.assign(device=1)))
    assert plain == changed != named.fingerprint


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["country"], "has no column 'country', which --features names. Its columns are 'user'"),
        (["User"], "'User' is read already"),
        (["device", "Device"], "'Device' is read already"),
        ([""], "an empty name"),
        ("device", "The option features"),
    ],
)
def test_a_feature_that_cannot_be_read_is_refused(features, message, tmp_path):
    with pytest.raises(RecPilotError, match=message):
        prepare(LOG, tmp_path / "out", features=features)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{}, {"holdout_days": 20}])
def test_one_session_visitors_are_split_by_time_and_asked_before_they_buy(shop, tmp_path, options):
    dataset = prepare(visitors(shop), tmp_path / "out", **options)
    days = [
        dataset.timeline.day[dataset.span(dataset.sessions(role))[0]] for role in list(Role)[:3]
    ]
    assert (
        dataset.config.in_session
        and days[0].max() <= days[1].min() <= days[1].max() <= days[2].min()
    )
    start, end = dataset.history_span(dataset.sessions(Role.TEST))
    assert (end > start).all() and (dataset.timeline.action[end] == dataset.purchase).all()
    for span in map(slice, start, end):
        assert dataset.purchase not in dataset.timeline.action[span]
