"""Checks that `serve --histories` loses no acknowledged event, and times a list by id.

Clients send events and ask for lists, while the service is reloaded and then killed with SIGKILL.
Then the same users' lists are asked for by id and with their histories, in interleaved rounds.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import signal
import statistics
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from serving import Load, bodies_of, service

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.errors import require
from recpilot_jax.model.bundle import read_model
from recpilot_jax.storage.paths import locate

FIRST_TIME, MOST_EVENTS = 1_700_000_000, 1000


def post(port: int, route: str, body: Any) -> Any:
    """Returns the JSON of a successful response, and None for any failure."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return json.load(reply) if reply.status == 200 else None
    return None


def events_of(items: Sequence[str], action: str, start: int) -> Iterator[dict[str, Any]]:
    for number in itertools.count():
        item = items[(start + number // 2 * 7) % len(items)]
        yield {"action": action, "item": item, "time": FIRST_TIME + 600 * number}


def lost_events(flags: argparse.Namespace, items: Sequence[str], action: str) -> dict[str, int]:
    port, is_over, store, run = 0, threading.Event(), f"--histories={flags.histories}", uuid.uuid4()

    def client(number: int) -> tuple[str, set[int], int]:
        user, acknowledged, failures = f"{run}-{number}", set(), 0
        for event in itertools.islice(events_of(items, action, number), MOST_EVENTS):
            if is_over.is_set():
                break
            if post(port, "/v1/events", {"user": user, "events": [event]}):
                acknowledged.add(event["time"])
                post(port, "/v1/recommend", {"user": user, "lists_only": True})
            else:
                failures += 1
                time.sleep(0.5)
        return user, acknowledged, failures

    with ThreadPoolExecutor(flags.clients) as pool:
        try:
            with service(flags.model, None, store) as (port, process):
                clients = pool.map(client, range(flags.clients))
                time.sleep(flags.seconds)
                require(bool(post(port, "/v1/reload", {})), "The reload failed.")
                time.sleep(flags.seconds)
                process.send_signal(signal.SIGKILL)
            with service(flags.model, None, store) as (port, _):
                time.sleep(flags.seconds)
                is_over.set()
                found = dict.fromkeys(("acknowledged", "lost", "unanswered"), 0)
                for user, acknowledged, failures in clients:
                    record = post(port, "/v1/recommend", {"user": user, "lists_only": True})
                    found["lost"] += len(acknowledged - {x["time"] for x in record["history"]})
                    found["acknowledged"] += len(acknowledged)
                    found["unanswered"] += failures
        finally:
            is_over.set()
    return found


def cost_of_a_list(flags: argparse.Namespace, items: Sequence[str], action: str) -> dict[str, Any]:
    """Returns the service's CPU microseconds for a list, by the length of the history."""
    found = {}
    with service(flags.model, None, f"--histories={flags.histories}") as (port, process):
        for length in (10, 100, 500):
            histories = (itertools.islice(events_of(items, action, n), length) for n in range(500))
            records = [{"user": uuid.uuid4().hex, "history": [*own]} for own in histories]
            for record in records:
                post(port, "/v1/events", {"user": record["user"], "events": record["history"]})
            by_id = [json.dumps({"user": x["user"], "lists_only": True}).encode() for x in records]
            bodies = {"by_id": by_id, "with_history": bodies_of(records, lists_only=True)}
            loads = {name: Load(port, own, flags.clients) for name, own in bodies.items()}
            seconds: dict[str, list[float]] = {name: [] for name in loads}
            for _, (name, load) in itertools.product(range(5), loads.items()):
                before = sum(process.cpu_times()[:2])
                load()
                seconds[name].append((sum(process.cpu_times()[:2]) - before) / len(records))
            require(not any(load.errors for load in loads.values()), "A request failed.")
            found[length] = {x: round(1e6 * statistics.median(own)) for x, own in seconds.items()}
    return found


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True, help="an export")
    parser.add_argument("--histories", required=True, help="a scratch file or Redis database")
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=5, help="of load between the upsets")
    flags = parser.parse_args(argv)
    model = read_model(locate(flags.model))
    inputs = flags, model.item_ids[: model.card.num_items], model.card.actions[0]
    print(json.dumps({"events": lost_events(*inputs), "cpu_us": cost_of_a_list(*inputs)}, indent=2))


if __name__ == "__main__":
    main()
