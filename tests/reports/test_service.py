import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient

from recpilot_jax.errors import RecPilotError
from recpilot_jax.reports.links import Links
from recpilot_jax.reports.memory import Memory
from recpilot_jax.reports.service import report_service
from recpilot_jax.storage.sqlite import StoreError
from tests.reports import shop
from tests.scripted_llm import HANG


def client_of(agent, token="", public_url=""):
    return TestClient(report_service(agent, token, 1, 1, Links(token, public_url)))


def order(client, user="ann", wait=0):
    return client.post(f"/v1/reports?wait={wait}", json=shop.raw_record(user))


def test_the_fast_list_comes_at_once_and_the_report_when_it_is_ready(with_llm, llm_server):
    llm_server.script = [HANG]
    with client_of(with_llm()) as client:
        first, again = order(client), order(client)
        assert (first.status_code, first.json()["report"]) == (202, None)
        assert [row["item"] for row in first.json()["candidates"]] == list("12354")
        id = first.json()["id"]
        assert again.json()["id"] == id
        page = client.get(f"/v1/reports/{id}.html")
        assert page.status_code == 202 and "Dovrin Five oven" in page.text
        assert client.get(f"/v1/reports/{id}.md").status_code == 409
        llm_server.released.set()
        ready = client.get(f"/v1/reports/{id}?wait=60").json()
        assert (ready["status"], ready["candidates"]) == ("ready", first.json()["candidates"])
        for form in ("html", "md"):
            assert "Do consider Arvenna One fridge." in client.get(f"/v1/reports/{id}.{form}").text
        assert (order(client).status_code, len(llm_server.calls)) == (200, 2)
        assert client.get("/health").json()["usage"]["completion_tokens"] == 6


def test_a_full_queue_refuses_and_a_stop_finishes_what_was_accepted(with_llm, llm_server):
    llm_server.script, agent = [HANG], with_llm()
    with client_of(agent) as client:
        answers = [order(client, user) for user in "abc"]
        assert [answer.status_code for answer in answers] == [202, 202, 429]
        assert answers[2].headers["retry-after"] == "5"
    for answer in answers[:2]:
        assert "stopped" in agent.memory.report(answer.json()["id"]).writing.failures["all"]


def test_deleting_a_user_drops_their_waiting_report(with_llm, llm_server):
    llm_server.script, agent = [HANG], with_llm()
    with client_of(agent) as client:
        id = order(client).json()["id"]
        client.delete("/v1/memory/ann")
        llm_server.released.set()
        assert client.get(f"/v1/reports/{id}?wait=1").status_code == 404
    assert agent.memory.show("ann").reports == []


def test_deleting_a_user_drops_their_feedback_under_way(with_llm, llm_server):
    llm_server.script, agent = [HANG], with_llm()
    with client_of(agent) as client, ThreadPoolExecutor() as pool:
        sent = pool.submit(client.post, "/v1/feedback", json={"user": "ann", "viewed": ["2"]})
        llm_server.wait_for_calls(1)
        client.delete("/v1/memory/ann")
        assert sent.result().status_code == 409
    assert agent.memory.show("ann").feedback == 0


def test_a_stop_ends_a_wait_for_the_llm(with_llm, llm_server):
    llm_server.script = [HANG]
    with client_of(with_llm()) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(order, client, wait=300)
        llm_server.wait_for_calls(1)
        client.portal.call(client.app.state.on_stop)
        assert waiting.result(60).json()["status"] == "writing"


def test_feedback_and_memory(agent):
    with client_of(agent) as client:
        bought = {"report": order(client, "a/b c", 60).json()["id"], "bought": ["2"]}
        assert client.post("/v1/feedback", json=bought).json()["raised"] == {"price": 0.25}
        assert client.post("/v1/feedback", json=bought | {"bought": ["2", "x"]}).json()["repeated"]
        assert order(client, "a/b c", 60).json()["report"]["experiences"]
        assert client.get("/v1/memory/a%2Fb%20c").json()["feedback"] == 1
        assert client.delete("/v1/memory/a%2Fb%20c").json() == {"deleted": 5}
        assert client.post("/v1/feedback", json=bought).status_code == 404


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"content": "{"}, 422, "JSON"),
        ({"content": b"\xff\xfe"}, 422, "JSON"),
        ({"json": shop.raw_record() | {"version": 7}}, 422, "version 7"),
        ({"json": shop.raw_record(history="1" * 50_001)}, 422, "at most 50000"),
        ({"json": shop.raw_record() | {"trajectories": []}}, 422, "names trajectory 0"),
        ({"json": shop.raw_record(items="xy")}, 422, "lacks every candidate"),
        ({"content": " " * (2**23 + 1)}, 413, "at most"),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(agent, body, status, cause):
    with client_of(agent) as client:
        answer = client.post("/v1/reports", headers={"content-type": "application/json"}, **body)
    assert answer.status_code == status and cause in answer.json()["detail"]


def test_a_report_that_cannot_be_stored_is_failed_and_can_be_ordered_again(agent, monkeypatch):
    def full(*_):
        raise StoreError("The disk is full.")

    with client_of(agent) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Memory, "keep", full)
            patch.setattr(Memory, "show", full)
            failed = order(client, wait=60)
            assert (failed.status_code, failed.json()["status"]) == (503, "failed")
            assert "could not be" in client.get(f"/v1/reports/{failed.json()['id']}.html").text
            assert client.get("/v1/memory/ann").status_code == 503
        assert order(client, wait=60).json()["status"] == "ready"


def test_a_signed_link_opens_its_own_report_alone_and_other_pages_are_readable(agent):
    shops = {"authorization": "Bearer made-up"}
    with client_of(agent, "made-up", "https://shop.example/advice/") as client:
        ann, bob = (
            client.post("/v1/reports?wait=60", json=shop.raw_record(user), headers=shops).json()
            for user in ("ann", "bob")
        )
        link = ann["link"].removeprefix("https://shop.example/advice")
        assert "Top pick" in client.get(link).text
        closed = {link.replace(ann["id"], bob["id"]): 404, link[:-1]: 404, f"{link}é": 404}
        closed |= {f"/v1/reports/{ann['id']}.html": 401, "/pages/..%2Fv1%2Fmemory%2Fann": 404}
        client.delete("/v1/memory/bob", headers=shops)
        for path, status in (closed | {"/" + bob["link"].split("/", 4)[4]: 404}).items():
            page = client.get(path)
            assert (page.status_code, "is not available</h1>" in page.text) == (status, True)


@pytest.mark.parametrize(
    ("token", "url", "cause"),
    [("", "https://shop.example", "needs RECPILOT"), ("a", "ftp://shop.example", "an address")],
)
def test_a_public_address_needs_a_token_and_the_web(token, url, cause):
    with pytest.raises(RecPilotError, match=cause):
        Links(token, url)


def test_the_docs_need_no_internet_and_their_examples_work(agent):
    with client_of(agent, "made-up") as client:
        files = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
        assert len(files) == 3 and all(client.get(path).is_success for path in files)
        assert all(path.startswith("/") for path in files)
        schemes = client.get("/openapi.json").json()["components"]["securitySchemes"]
        assert schemes == {"token": {"type": "http", "scheme": "bearer"}}
        client.headers["authorization"] = "Bearer made-up"
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method, route in methods.items():
                assert route["security"] == [{"token": []}]
                own = [x for x in route.get("parameters", []) if x["in"] == "path"]
                url = path.format(**{x["name"]: x["examples"]["example"]["value"] for x in own})
                body = route.get("requestBody", {}).get("content", {}).get("application/json")
                body = body and body["examples"]["example"]["value"]
                assert client.request(method, f"{url}?wait=60", json=body).status_code == 200


def test_the_command_listens_on_loopback_behind_its_token(tmp_path):
    (tmp_path / "items.csv").write_text(shop.CSV)
    command = [sys.executable, "-m", "recpilot_jax", "report", "--serve", "--port=0"]
    command += [f"--items={tmp_path}/items.csv", f"--memory={tmp_path}/memory.sqlite"]
    environment = os.environ | {"RECPILOT_REPORT_TOKEN": "made-up"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            said = process.stdout.readline() + process.stdout.readline()
            url = re.search(r"http://127.0.0.1:\d+", said)[0]
            client = httpx.Client(base_url=url, trust_env=False, timeout=60)
            assert "/v1/feedback" in client.get("/openapi.json").json()["paths"]
            assert (order(client).status_code, client.get("/v1/memory/a").status_code) == (401, 401)
            client.headers["authorization"] = "Bearer made-up"
            assert order(client, wait=60).json()["status"] == "ready"
        finally:
            process.terminate()


def test_a_link_answers_head_and_a_user_with_a_line_break_is_deleted(agent):
    with client_of(agent) as client:
        link = order(client, "two\nlines", wait=60).json()["link"]
        assert client.head(link).status_code == 200
        assert client.delete("/v1/memory/two%0Alines").json() == {"deleted": 1}
        assert client.head(link).status_code == 404
