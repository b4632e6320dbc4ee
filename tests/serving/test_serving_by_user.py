import urllib.parse

import pytest
from fastapi.testclient import TestClient

from recpilot_jax import serve
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.model.filters import Filters
from recpilot_jax.serving.deployment import Deployment
from recpilot_jax.serving.histories import routes
from recpilot_jax.serving.histories.events import fill
from recpilot_jax.serving.histories.store import HistoryStore
from recpilot_jax.serving.service import make_service
from tests.fixtures import refusal

EVENT = {"action": "click", "item": "0105", "time": 1748770200}


def client_of(model, address):
    predictor, store = model._predictor, address and HistoryStore(address)
    deployment = Deployment(lambda: (predictor, predictor.resolver.resolve(Filters())))
    return TestClient(make_service(deployment, "", 128, None, None, store))


def answer(client, route="recommend", **body):
    found = client.post(f"/v1/{route}", json=body)
    assert found.status_code == 200, found.text
    return {name: value for name, value in found.json().items() if name != "id"}


def test_a_request_by_id_gets_the_answer_of_the_same_history(model, histories, store_address):
    user, history = max(histories.items(), key=lambda pair: len(pair[1]))
    with client_of(model, store_address) as client:
        assert answer(client, user=user) == answer(client, user=user, history=[])
        for part in (history[10:], history[:20], history):
            receipt = answer(client, "events", user=user, events=part)
        assert receipt == {"added": 0, "stored": len(history)}
        for route, more in (
            ("recommend", {"deny_bought": True}),
            ("recommend", {"lists_only": True, "in_session": True}),
            ("user_vector", {}),
        ):
            given = answer(client, route, user=user, history=history, **more)
            assert answer(client, route, user=user, **more) == given
        assert len(answer(client, user=user, history=[EVENT])["history"]) == 1
        assert len(answer(client, user=user)["history"]) == len(history)
        times = sorted(int(event["time"]) for event in history)
        earlier = answer(client, user=user, now=times[-1] - 1.0)["history"]
        assert len(earlier) == times.index(times[-1])


def test_a_log_fills_the_store_but_for_erased_users(model, shop, histories, store_address):
    (gone, theirs), (user, history), *_ = histories.items()
    filling = HistoryStore(store_address), model._predictor, shop.log, DEFAULT_OPTIONS
    assert fill(*filling) == (sum(map(len, histories.values())), len(histories))
    with client_of(model, store_address) as client:
        assert answer(client, user=user) == answer(client, user=user, history=history)
        assert client.delete(f"/v1/users/{gone}").json() == {"erased": len(theirs)}
        assert fill(*filling)[0] == 0
        assert answer(client, user=gone)["history"] == []
        odd = "a/b\n?c"
        answer(client, "events", user=odd, events=[EVENT])
        assert client.delete(f"/v1/users/{urllib.parse.quote(odd)}").json() == {"erased": 1}
        assert odd[:3] not in client.get("/metrics").text


def test_with_the_store_down_only_a_request_with_its_history_is_answered(model, redis_server):
    with client_of(model, redis_server.url) as client:
        answer(client, "events", user="ann", events=[EVENT])
        redis_server.kill()
        for found in (
            client.post("/v1/recommend", json={"user": "ann"}),
            client.post("/v1/events", json={"user": "ann", "events": [EVENT]}),
            client.delete("/v1/users/ann"),
        ):
            assert found.status_code == 503 and found.headers["Retry-After"]
        given = answer(client, user="ann", history=[EVENT])
        redis_server.start()
        assert answer(client, user="ann") == given


def test_bad_events_and_those_past_a_limit_are_refused_whole(model, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "EVENTS_A_MINUTE", 3)
    with client_of(model, str(tmp_path / "histories")) as client:
        for user, events, status, said in (
            ("ann", [EVENT, EVENT | {"action": "sniff"}], 422, "event 2: unknown action"),
            ("ann", [EVENT | {"time": "2099-01-01"}], 422, "in the future"),
            ("ann", [EVENT] * 1001, 422, "at most 1000"),
            (" ", [EVENT], 422, "user's id"),
            ("ann", [EVENT] * 4, 429, "3 events a minute"),
        ):
            found = client.post("/v1/events", json={"user": user, "events": events})
            assert (found.status_code, said in found.json()["detail"]) == (status, True), found.text
        assert answer(client, user="ann")["history"] == []
        assert client.post("/v1/recommend", json={}).status_code == 422


def test_without_a_store_nothing_is_taken_and_a_history_is_needed(model):
    with client_of(model, None) as client:
        assert client.post("/v1/events", json={"user": "a", "events": []}).status_code == 404
        assert "no --histories" in client.post("/v1/recommend", json={"user": "a"}).text


@pytest.mark.parametrize(
    ("flag", "said"), [("--data=x", "go with --histories"), ("--sessions=30m", "goes with --data")]
)
def test_a_flag_that_would_do_nothing_is_refused(flag, said):
    assert said in refusal(serve, "--model=m", flag)


def test_every_body_that_the_docs_page_prefills_is_answered(model, tmp_path):
    with client_of(model, str(tmp_path / "histories")) as client:
        routes = client.get("/openapi.json").json()["paths"].items()
        bodies = {x: own["post"].get("requestBody") for x, own in routes if "post" in own}
        assert bodies.pop("/v1/reload") is None and len(bodies) == 6
        for route, body in bodies.items():
            found = client.post(route, json=body["content"]["application/json"]["example"])
            assert found.status_code == 200, found.text
