"""Asking about the live session, and at a given time."""

import datetime

import pandas as pd
import pytest

from recpilot_jax import RecPilotError
from tests.fixtures import DAY
from tests.serving.test_service import ask, client_of


def scores(record):
    return [(x["item"], x["score"]) for x in record["candidates"]]


@pytest.fixture
def live(histories):
    """A history that ends just before a purchase."""
    history = next(iter(histories.values()))
    return history[: max(n for n, event in enumerate(history) if event["action"] == "purchase")]


def test_only_the_rest_of_a_live_session_may_open_with_its_purchase(model, histories):
    for in_session in (False, True):
        records = model.recommend_many(histories, in_session=in_session)
        openings = {path["steps"][0]["action"] for x in records for path in x["trajectories"]}
        assert ("purchase" in openings) == in_session


def test_python_and_the_service_ask_the_same_question(model, live):
    now, client = live[-1]["time"] + 3 * DAY, client_of(model._predictor)
    questions = [{}, {"in_session": True}, {"now": now}, {"now": now + 20 * DAY}]
    answers = [scores(model.recommend(live, **question)) for question in questions]
    assert len(set(map(tuple, answers))) == len(questions)
    with client:
        for question, answer in zip(questions, answers, strict=True):
            assert scores(ask(client, live, **question).json()) == answer
        assert ask(client, live, now="soon").status_code == 422
    top = model.top_items(pd.DataFrame(live).assign(user="u"), in_session=True)
    assert list(zip(top.item, top.score, strict=True)) == answers[1]


def test_now_is_read_as_any_time_is_and_may_come_with_no_history(model, live):
    moment = datetime.datetime(2026, 3, 1, 9, 30, tzinfo=datetime.UTC)
    spellings = moment, pd.Timestamp(moment), moment.timestamp(), "2026-03-01T09:30Z"
    assert len({tuple(scores(model.recommend(live, now=now))) for now in spellings}) == 1
    local = "2026-03-01T09:30-05:00"  # The model reads the hour where the shopper is.
    assert scores(model.recommend(live, now=local)) == scores(model.recommend(live, now=moment))
    assert scores(model.recommend([], now=moment)) != scores(model.recommend([]))


@pytest.mark.parametrize(
    ("now", "message"),
    [("soon", "Cannot read now"), (20260301, "Cannot read now"), ("2020-01-01", "an event after")],
)
def test_a_time_that_cannot_be_now_is_refused(model, live, now, message):
    with pytest.raises(RecPilotError, match=message):
        model.recommend(live, now=now)


def test_a_live_session_of_only_unknown_items_is_not_taken_for_the_one_before(model, live):
    later = [*live, {"action": "click", "item": "?", "time": live[-1]["time"] + DAY}]
    assert scores(model.recommend(later, in_session=True)) == scores(model.recommend(live))


def test_fields_that_were_not_named_in_training_change_nothing(model, live):
    assert model.recommend([event | {"device": "phone"} for event in live]) == model.recommend(live)
    with pytest.raises(RecPilotError, match="features that it was trained with: none"):
        model.top_items(pd.DataFrame(live).assign(user="u", device=1), features=["device"])
