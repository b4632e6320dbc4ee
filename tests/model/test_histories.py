"""The reader of a request's histories, against the reader of logs."""

import copy
import dataclasses
import datetime
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax import RecPilotError
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.histories import HistoryReader
from recpilot_jax.model.item_index import as_id
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.log_reading import default_layout
from recpilot_jax.model.queries import QueryBuilder

# The clocks of Berlin go forward, and back, on these days.
NIGHTS = datetime.datetime(2025, 3, 29, 21), datetime.datetime(2025, 10, 25, 21)


@st.composite
def times(draw):
    moment = draw(st.sampled_from(NIGHTS)) + datetime.timedelta(
        minutes=30 * draw(st.integers(0, 14))
    )
    seconds = int(moment.replace(tzinfo=datetime.UTC).timestamp())
    iso = [moment.isoformat() + end for end in ("", "Z", ".25+05:30", "-0800")]
    numbers = [seconds, str(seconds), seconds + 0.5, seconds * 1000, float(seconds)]
    return draw(st.sampled_from([*iso, str(moment), str(moment.date()), *numbers]))


@pytest.mark.parametrize(
    "layout",
    [
        {"features": ("Device Type",)},
        {"time_zone": "Europe/Berlin"},
        {"sessions": "30m"},
        {"sessions": "column"},
    ],
)
@settings(max_examples=15)
@given(data=st.data())
def test_histories_and_a_log_give_the_same_queries(model, layout, data):
    predictor = copy.copy(model._predictor)
    predictor.card = card = dataclasses.replace(
        predictor.card, format=dataclasses.replace(predictor.card.format, **layout)
    )
    predictor.queries = QueryBuilder(card, predictor.index)
    known = predictor.bundle.item_ids
    event = {
        "item": st.sampled_from([*known[:3], f" {known[3]} ", known[-1], "new", 7, 7.0]),
        "action": st.sampled_from([*card.actions, " Click", "PURCHASE"]),
        "time": times(),
        "device_type": st.sampled_from([None, "", " Phone", "tablet", 2, 2.0, "-1e3", True]),
    } | ({"session": st.sampled_from(["a", "b", 1])} if "column" in layout.values() else {})
    history = st.lists(st.fixed_dictionaries(event), min_size=1, max_size=15)
    users, histories = ["a", "b"], [data.draw(history), data.draw(history)]
    log = pd.DataFrame(
        {"user": user} | {name: as_id(value) for name, value in event.items()}
        for user, events in zip(users, histories, strict=True)
        for event in events
    )
    filters = predictor.resolver.resolve(Filters(deny_bought=True))
    read = dataclasses.replace(default_layout(card.format), sessions=card.format.sessions)
    with connect() as database:
        read_log(database, log, read, card.actions, DEFAULT_OPTIONS)
        from_log = list(LogPredictions(predictor, database, read, filters).queries())
    from_histories = predictor.queries.from_histories(users, histories, filters)
    for found, expected in zip(from_histories, from_log, strict=True):
        assert found.events == expected.events
        jax.tree.map(np.testing.assert_array_equal, found.history, expected.history)
        np.testing.assert_array_equal(found.filters.deny, expected.filters.deny)


def request(model, history):
    predictor = model._predictor
    return predictor.queries.from_request(history, predictor.resolver.resolve(Filters()))


def clicks(*times):
    return [{"item": "0105", "action": "click", "time": time} for time in times]


@pytest.mark.parametrize("sessions", ["day", "column"])
def test_requests_built_together_get_what_each_gets_alone(model, histories, sessions):
    predictor = model._predictor
    layout = dataclasses.replace(predictor.card.format, sessions=sessions)
    builder = QueryBuilder(dataclasses.replace(predictor.card, format=layout), predictor.index)
    given = [*list(histories.values())[:9], [], clicks(1748770200)]
    for history in (1, 4, 5):
        given[history] = [x | {"session": x["time"] // 3600} for x in given[history]]
    kinds = Filters(), Filters(deny_seen=True), Filters(in_session=True), Filters(now="2100-01-01")
    filters = itertools.cycle(map(predictor.resolver.resolve, kinds))
    requests = [builder.check(own, next(filters), user) for user, own in enumerate(given)]
    for found, request in zip(builder.from_checked(requests), requests, strict=True):
        (expected,) = builder.from_checked([request])
        assert (found.user, found.events) == (expected.user, expected.events)
        assert found.past.layout.sessions == expected.past.layout.sessions
        jax.tree.map(np.testing.assert_array_equal, found.history, expected.history)
        np.testing.assert_array_equal(found.filters.deny, expected.filters.deny)


def test_the_first_bad_event_is_named_whatever_its_fault(model):
    good, late = clicks(1748770200, "soon")
    with pytest.raises(RecPilotError, match="event 2: cannot read the time 'soon'"):
        request(model, [good, late, good | {"action": "wave"}, good | {"item": ""}])


def test_a_time_needs_no_seconds(model):
    query = request(model, clicks("2025-06-01T09:30Z", "2025-06-01T11:30+02:00"))
    assert set(query.past.times) == {1748770200 * 10**6}


def test_an_ordinary_call_opens_no_database(model, monkeypatch):
    monkeypatch.setattr("duckdb.connect", None)
    moment = pd.Timestamp("2025-06-01 09:30Z")
    history = clicks(moment, moment.to_pydatetime(), moment.to_datetime64(), np.int64(1748770200))
    assert {event["time"] for event in model.recommend(history)["history"]} == {1748770200}
    assert len(model.recommend_many({"ann": history, "new": []})) == 2
    assert model.score(history, ["0105"]) and model.path_to(history, "0105")


@pytest.mark.parametrize("time", ["4 Mar 2025", "March 4, 2025 12:00 AM", "2025年3月4日", 20250304])
def test_python_reads_a_written_time_that_the_service_refuses(model, time):
    assert model.recommend(clicks(time)) == model.recommend(clicks("2025-03-04"))
    with pytest.raises(RecPilotError, match="ISO 8601"):
        request(model, clicks(time))


def test_python_reads_a_list_of_items_as_an_event_for_each(model):
    event, items = {"action": "cart", "time": 1748770200}, model._predictor.index.ids[:2]
    expected = model.recommend([event | {"item": item} for item in items])
    assert model.recommend([event | {"item": items}]) == expected


def test_an_event_with_no_session_among_events_with_one_is_named(model):
    card, index = model._predictor.card, model._predictor.index
    card = dataclasses.replace(card, format=dataclasses.replace(card.format, sessions="column"))
    first, second = clicks(1748770200, 1748770300)
    with pytest.raises(RecPilotError, match="event 2: the session is missing"):
        HistoryReader(card, index).read([[first | {"session": "a"}, second]])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"time": None}, "event 2: the time is missing"),
        ({"time": "yesterday"}, "cannot read the time 'yesterday'"),
        ({"time": "2025-02-30"}, "cannot read the time"),
        ({"time": 1e300}, "cannot read the time"),
        ({"action": "wave"}, "unknown action 'wave'"),
        ({"item": ["a"]}, "neither text nor a number"),
        ({"item": "\ud800"}, "not valid text"),
        ({"item": 1.2345678e21}, "was rounded"),
    ],
)
def test_a_bad_event_is_named(model, fault, cause):
    good = {"item": "a", "action": "click", "time": 1748770200}
    with pytest.raises(RecPilotError, match=cause):
        request(model, [good, good | fault])


def test_a_time_that_is_not_valid_text_is_refused_in_python_too(model):
    with pytest.raises(RecPilotError, match="not valid text"):
        model.recommend([{"item": "a", "action": "click", "time": "4 Mar \ud800"}])
