import copy
import dataclasses
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from recpilot_jax import report, serve
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.runner import ProgramPlan, Runner
from recpilot_jax.serving.batcher import rows_to_take
from recpilot_jax.serving.bodies import RecommendResponse
from recpilot_jax.serving.deployment import Deployment
from recpilot_jax.serving.report_client import ReportClient
from recpilot_jax.serving.service import make_service
from recpilot_jax.serving.shown_log import ShownLog
from tests.fixtures import refusal
from tests.model.answers import but_for_rounding, listed, named
from tests.scripted_llm import HANG, Raw

EVENT = {"action": "click", "item": "0105", "time": 1748770200}


@pytest.fixture
def predictor(model):
    return model._predictor


def client_of(predictor, requested=None, most_waiting=128, reports=None, shown=None):
    deployment = Deployment(lambda: (predictor, predictor.resolver.resolve(requested or Filters())))
    return TestClient(make_service(deployment, "", most_waiting, reports, shown))


def ask(client, history=(), **more):
    return client.post("/v1/recommend", json={"history": list(history)} | more)


def unstamped(answer):
    return {name: value for name, value in answer.json().items() if name not in ("id", "model")}


def metric(client, name):
    return float(re.search(rf"\nrecpilot_{re.escape(name)} (\S+)", client.get("/metrics").text)[1])


def until(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("waiting", "least_fill", "taken"),
    [(1, 0.875, 1), (3, 0.875, 1), (3, 0, 3), (9, 0.875, 4), (14, 0.875, 14), (40, 0, 16)],
)
def test_a_batch_is_not_mostly_padding_where_padding_costs(waiting, least_fill, taken):
    assert rows_to_take(waiting, [1, 4, 16], least_fill) == taken


def test_clients_at_once_each_get_the_record_that_infer_gives(predictor, model, histories):
    free = dict(zip(histories, model.recommend_many(histories), strict=True))
    requested = {user: {"k": 1 + n, "deny": listed(free[user])} for n, user in enumerate(histories)}
    with client_of(predictor) as client, ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda u: ask(client, histories[u], user=u, **requested[u]), free))
        assert metric(client, "histories_total") == len(histories)
        assert unstamped(ask(client)) == model.recommend([])
    for user, answer in list(zip(histories, answers, strict=True))[::5]:
        assert but_for_rounding(unstamped(answer)) == model.recommend(
            histories[user], user, **requested[user]
        )
        assert RecommendResponse(**answer.json()).model_dump(exclude_none=True) == answer.json()


@pytest.mark.slow
def test_every_compiled_size_gives_the_same_answer(finished_run, predictor, histories):
    with client_of(predictor) as client:
        expected = [ask(client, own).json() for own in list(histories.values())[:5]]
    for size in (1, 4):
        with client_of(Predictor(finished_run / "export", [size])) as client:
            for record in expected:
                found = ask(client, record["history"]).json()
                assert listed(found) == listed(record) and named(found) == named(record)


def test_a_request_can_ask_for_only_new_items(predictor, model, histories):
    history = next(iter(histories.values()))
    seen = {event["item"] for event in history}
    with client_of(predictor) as client:
        record = unstamped(ask(client, history, deny_seen=True))
    assert record == model.recommend(history, deny_seen=True)
    assert seen & named(model.recommend(history)) and not seen & named(record)


def test_lists_alone_and_records_can_be_asked_for_at_once(predictor, histories):
    asked = [(own, alone) for own in list(histories.values())[:20] for alone in (False, True)]
    with client_of(predictor) as client, ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda x: ask(client, x[0], lists_only=x[1]).json(), asked))
        assert "needs sessions" in ask(client, lists_only=True, report=True).json()["detail"]
    for whole, alone in zip(answers[::2], answers[1::2], strict=True):
        assert (
            listed(alone) == listed(whole) and whole["trajectories"] and not alone["trajectories"]
        )


def test_a_short_history_gets_the_same_list_from_a_shorter_program(predictor, model, monkeypatch):
    monkeypatch.setattr("recpilot_jax.model.runner.SHORT_HISTORY", 8)
    monkeypatch.setattr(predictor.runner, "sizes", [1])
    monkeypatch.setattr(predictor.runner, "compiled", frozenset())
    items = listed(model.recommend([]))
    with client_of(predictor) as client:
        for history in ([EVENT | {"item": item} for item in items[:n]] for n in (7, 8)):
            found = unstamped(ask(client, history, lists_only=True))
            assert but_for_rounding(found) == model.recommend(history, lists_only=True)
    assert any(plan.length == 8 for plan in predictor.runner.compiled)


def test_a_request_cannot_undo_the_services_lists(predictor, model):
    first, second, third = listed(model.recommend([], k=3))
    with client_of(predictor, Filters(allow=[first, second], deny=[first])) as client:
        record = ask(client, allow=[first, second, third, "typo"]).json()
        assert (named(record), record["unknown_listed"]) == ({second}, ["typo"])
        assert metric(client, "unknown_listed_items_total") == 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{", 422, "JSON"),
        ("[]", 422, "object"),
        ({"history": [EVENT] * 10_001}, 422, "at most 10000"),
        ({"history": [EVENT | {"action": "wave"}]}, 422, "unknown action 'wave'"),
        ({"history": ["0105"]}, 422, "event 1"),
        ({"history": [], "k": 1001}, 422, "from 1 to 1,000"),
        ({"history": [], "where": "price<9"}, 422, "reads the catalogue"),
        ({"history": [], "denny": ["a"]}, 422, "denny"),
        ({"history": [], "user": "x" * 2**21}, 413, "at most 2,097,152"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause(predictor, body, status, cause):
    body = body if isinstance(body, str) else json.dumps(body)
    headers = {"content-type": "application/json"}
    with client_of(predictor) as client:
        answer = client.post("/v1/recommend", content=body, headers=headers)
        assert answer.status_code == status and cause in answer.json()["detail"]
        labels = f'{{route="/v1/recommend",status="{status}"}}'
        assert metric(client, f"request_seconds_count{labels}") == 1
        assert ask(client, [EVENT]).status_code == 200


def test_a_full_queue_refuses_and_those_waiting_share_a_batch(predictor, monkeypatch):
    monkeypatch.setattr(predictor.runner, "sizes", [16])
    entered, released = threading.Event(), threading.Event()

    with client_of(predictor, most_waiting=3) as client, ThreadPoolExecutor(4) as pool:
        monkeypatch.setattr(predictor.runner, "finish", held(entered, released, Runner.finish))
        accepted = [pool.submit(ask, client)]
        entered.wait(120)
        accepted += [pool.submit(ask, client) for _ in range(3)]
        until(lambda: metric(client, "waiting") == 3)
        refused = ask(client)
        released.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert [answer.result().status_code for answer in accepted] == [200] * 4
        assert metric(client, 'batch_seconds_count{rows="16"}') == 2


def test_bad_histories_fail_alone_while_the_others_wait_for_a_batch(predictor, monkeypatch):
    monkeypatch.setattr(predictor.runner, "sizes", [16])
    entered, released = threading.Event(), threading.Event()
    with client_of(predictor) as client, ThreadPoolExecutor(3) as pool:
        monkeypatch.setattr(predictor.runner, "finish", held(entered, released, Runner.finish))
        good = [pool.submit(ask, client, [EVENT])]
        entered.wait(120)
        good += [pool.submit(ask, client, [EVENT], now=EVENT["time"] + n) for n in (0, 1)]
        until(lambda: metric(client, "waiting") == 2)
        bad = ask(client, [EVENT, EVENT | {"time": ""}]), ask(client, [EVENT], now="2025-01-01")
        released.set()
        assert "event 2: the time is missing" in bad[0].json()["detail"]
        assert "an event after that" in bad[1].json()["detail"]
        assert [answer.result().status_code for answer in good] == [200] * 3


def test_lists_have_a_batch_size_between_4_and_16_unless_the_sizes_are_chosen(predictor):
    runner, lists, sessions = (
        copy.copy(predictor.runner),
        ProgramPlan(0, False),
        ProgramPlan(9, False),
    )
    runner.sizes = [1, 4, 16]
    assert (runner.sizes_of(lists), runner.sizes_of(sessions)) == ([1, 4, 8, 16], [1, 4, 16])
    runner.sizes = [16]
    assert runner.sizes_of(lists) == [16]


def test_a_failed_batch_does_not_stop_the_next(predictor, monkeypatch):
    with client_of(predictor) as client:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(predictor.runner, "finish", lambda _: 1 / 0)
            ask(client)
        assert ask(client).status_code == 200


def test_the_record_is_sent_on_and_the_answer_outlives_the_report_service(predictor, llm_server):
    address = llm_server.url.removesuffix("/v1")
    llm_server.script = [Raw(202, {"id": "abc", "status": "writing"}), HANG]
    with client_of(predictor, reports=ReportClient(address, "made-up")) as client:
        assert "report" not in ask(client, report=False).json()
        record = unstamped(ask(client, [EVENT], user="ann"))
        assert record.pop("report")["url"] == f"{address}/v1/reports/abc.html"
        [call] = llm_server.calls
        assert (call.path, call.body) == ("/v1/reports", record)
        assert "Bearer made-up" in call.headers.values()
        late = ask(client).json()
        assert len(listed(late)) == 10 and "did not answer" in late["report"]["detail"]


def test_every_row_is_what_python_gives_and_is_logged(listed_model, histories, tmp_path):
    model, (user, history) = listed_model, next(iter(histories.items()))
    item, shown = history[0]["item"], tmp_path / "shown.jsonl"
    asked = {"where": {"price": {"<": 700}}, "cap": {"brand": 2}, "k": 150}
    with client_of(model._predictor, shown=ShownLog(shown)) as client:

        def post(route, **body):
            return client.post(f"/v1/{route}", json=body | {"user": user}).json()

        answers = {
            "recommend": post(
                "recommend", history=history, reasons=True, boost={"price": 1}, **asked
            ),
            "score": post("score", history=history, items=["typo", item, "0105"]),
            "similar": post("similar", item=item, **asked),
            "bought_with": post("bought_with", item=item),
        }
        vector = post("user_vector", history=history)["vector"]
        assert "no column 'shade'" in post("similar", item=item, where="shade=red")["detail"]
        assert "does not know" in post("similar", item="typo")["detail"]
        assert client.get("/health").json()["model"] == model.digest
    rows = {route: answer["candidates"] for route, answer in answers.items()}
    assert (
        rows["recommend"]
        == model.recommend(history, reasons=True, boost={"price": 1}, **asked)["candidates"]
    )
    scores = {own["item"]: own["score"] for own in rows["score"]}
    assert scores == model.score(history, [item, "0105"]) | {"typo": None}
    assert rows["similar"] == model.similar(item, **asked)
    assert rows["bought_with"] == model.bought_with(item)
    log = pd.DataFrame(history).assign(user=user)
    assert vector == pytest.approx(model.user_vectors(log).vector[0], abs=1e-5)
    lines = [json.loads(line) for line in shown.read_text().splitlines()]
    assert [(x["route"], x["id"], x["model"], x["user"], x["items"]) for x in lines] == [
        (route, answer["id"], model.digest, user, listed(answer))
        for route, answer in answers.items()
    ]


def test_the_metrics_show_age_unknown_items_empty_answers_and_a_full_disk(predictor):
    with client_of(predictor, shown=ShownLog(Path("/dev/full"))) as client:
        assert len(listed(ask(client, [EVENT, *[EVENT | {"item": "typo"}] * 3]).json())) == 10
        assert listed(ask(client, only_seen=True).json()) == []
        names = "unknown_history_events_share", "empty_answers_share", "shown_log_failures_total"
        assert [metric(client, name) for name in names] == [0.75, 0.5, 2]
        since = time.time() - pd.Timestamp(predictor.card.learnt_from.last_day).timestamp()
        assert metric(client, "model_age_seconds") == pytest.approx(since - 86_400, abs=600)


def test_a_line_that_was_cut_short_does_not_spoil_the_next(tmp_path):
    (path := tmp_path / "shown.jsonl").write_text('{"version": 1, "id": "cu')
    assert ShownLog(path).write("similar", "", {"id": "x", "model": "y", "candidates": []})
    assert json.loads(path.read_text().splitlines()[1])["id"] == "x"
    path.write_text("user,item\n")
    assert "other than a shown log" in refusal(serve, "--model=none", f"--shown_log={path}")


def test_bad_flags_are_named(finished_run):
    flags = f"--model={finished_run}/export", "--port=0"
    assert "address alone" in refusal(serve, *flags, "--report_url=127.0.0.1:1")
    assert "Cannot listen" in refusal(serve, *flags, "--port=70000")
    assert "--queue" in refusal(serve, *flags, "--queue=0")


@pytest.mark.slow
def test_the_command_swaps_exports_under_load_behind_its_token(run_copy, model, tmp_path):
    export, deny = run_copy / "export", tmp_path / "deny.txt"
    deny.touch()
    command = [sys.executable, "-m", "recpilot_jax", "serve", "--port=0", f"--model={export}"]
    environment, stop = os.environ | {serve.TOKEN: "made-up"}, threading.Event()

    def load():
        answers = []
        while not stop.is_set():
            answers.append(ask(client).raise_for_status().json())
        return answers

    with (
        subprocess.Popen(
            [*command, f"--deny={deny}", f"--shown_log={tmp_path}/shown.jsonl"],
            env=environment,
            stdout=subprocess.PIPE,
        ) as process,
        ThreadPoolExecutor(4) as pool,
    ):
        try:
            said = process.stdout.readline() + process.stdout.readline()
            url = re.search(r"http://127.0.0.1:\d+", said.decode())[0]
            client = httpx.Client(base_url=url, trust_env=False, timeout=120)
            assert "/v1/recommend" in client.get("/openapi.json").json()["paths"]
            assert (ask(client).status_code, client.post("/v1/reload").status_code) == (401, 401)
            client.headers["authorization"] = "Bearer made-up"
            before, loads = listed(ask(client).json()), [pool.submit(load) for _ in range(4)]

            ids = (export / "items.json").read_text()
            (export / "items.json").write_text(ids[:100])
            assert "earlier model still serves" in client.post("/v1/reload").json()["detail"]
            assert "recpilot_failed_reloads_total 1.0" in client.get("/metrics").text
            (export / "items.json").write_text(json.dumps([f"x{id}" for id in json.loads(ids)]))
            assert client.post("/v1/reload").json()["generation"] == 2
            assert listed(ask(client).json()) == [f"x{id}" for id in before]

            deny.write_text(f"x{before[0]}\n")
            process.send_signal(signal.SIGHUP)
            until(lambda: client.get("/health").json()["generation"] == 3)
            assert f"x{before[0]}" not in named(ask(client).json())
            stop.set()
            answers = [record for each in loads for record in each.result()]
            assert {listed(record)[0] for record in answers} >= {before[0], f"x{before[0]}"}
            shown = pd.read_json(tmp_path / "shown.jsonl", lines=True, dtype=False).set_index("id")
            assert shown.index.is_unique and len(shown) == len(answers) + 3
            for record in answers:
                line = shown.loc[record["id"]]
                assert (line["model"], line["items"]) == (record["model"], listed(record))
                assert (record["model"] == model.digest) == (listed(record) == before)

            image = (Path(__file__).parents[2] / "launch/serve.Dockerfile").read_text()
            check = json.loads(re.search(r"HEALTHCHECK .*CMD (.*)", image)[1])[-1]
            subprocess.check_call([sys.executable, "-c", check.replace("8000", url.split(":")[2])])
        finally:
            stop.set()
            process.terminate()


@pytest.mark.parametrize("command", [serve, report])
def test_a_host_that_others_can_reach_needs_a_token(command, monkeypatch):
    for variable in (serve.TOKEN, report.TOKEN_VARIABLE):
        monkeypatch.delenv(variable, raising=False)
    flags = ["--model=none"] if command is serve else ["--serve", "--items=none", "--memory=none"]
    opened = []
    monkeypatch.setattr(
        socket, "create_server", lambda address, **_: opened.append(address) or socket.socket()
    )
    assert "--allow_no_token" in refusal(command, *flags, "--host=0.0.0.0") and not opened
    assert "none" in refusal(command, *flags, "--host=0.0.0.0", "--allow_no_token") and opened


def test_a_long_id_and_an_id_without_its_zeros_are_refused(predictor):
    with client_of(predictor) as client:
        assert "at most 1000" in ask(client, user="x" * 1_900_000).json()["detail"]
        assert "over 1,000 bytes" in ask(client, [EVENT | {"item": "x" * 1001}]).json()["detail"]
        assert "but has '0105'" in ask(client, [EVENT | {"item": 105}]).json()["detail"]


def held(entered, released, work):
    def wait_and_work(*given):
        entered.set()
        released.wait(120)
        return work(*given)

    return wait_and_work


def test_requests_that_wait_for_the_compiler_hold_up_no_ready_program(predictor, monkeypatch):
    entered, released, scored = (
        threading.Event(),
        threading.Event(),
        {"history": [], "items": ["0105"]},
    )
    with client_of(predictor, most_waiting=2) as client, ThreadPoolExecutor(3) as pool:
        monkeypatch.setattr(
            predictor.runner, "compiled", {x for x in predictor.runner.compiled if not x.scores_all}
        )
        monkeypatch.setattr(
            predictor.runner, "compile", held(entered, released, predictor.runner.compile)
        )
        waiting = [pool.submit(client.post, "/v1/score", json=scored) for _ in range(3)]
        assert next(as_completed(waiting)).result().status_code == 429
        plain = ask(client, [EVENT])
        released.set()
        assert plain.status_code == 200
        assert sorted(answer.result().status_code for answer in waiting) == [200, 200, 429]


def test_one_warm_up_compiles_for_short_and_long_histories(predictor):
    long, card = copy.copy(predictor.runner), predictor.card
    long._card = dataclasses.replace(
        card, policy=dataclasses.replace(card.policy, history_length=512)
    )
    long.compiled, long.program = frozenset(), lambda plan, rows: None
    long.compile(long.shortened(plan := ProgramPlan(0, True), events=3))
    assert {long.shortened(plan, events) for events in (3, 129)} == long.compiled != {plan}


def test_the_queue_bounds_long_records_and_they_hold_up_no_other_route(predictor, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    with client_of(predictor, most_waiting=1) as client, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(
            predictor.runner, "paths_to", held(entered, released, predictor.runner.paths_to)
        )
        first = pool.submit(ask, client, k=20)
        entered.wait(120)
        others = ask(client, k=20), client.post("/v1/similar", json={"item": "0105"})
        quick = ask(client, lists_only=True)
        released.set()
        assert [x.status_code for x in (first.result(), *others, quick)] == [200, 429, 200, 200]
