"""Measures the histories a second of an export's bare program, of `infer` and of `serve`.

`lists` is `serve` asked for lists alone. All are warm, answer the same histories, and are timed in
interleaved rounds. The clients of `serve` are on the loopback address. `--lists_only` times
`lists` and nothing else, which takes seconds, and also gives the service's CPU time for a list.
`--against` adds another checkout's `serve`, which gets the same requests.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from timing import machine

from recpilot_jax import infer, serve
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.errors import require
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.runner import BATCH
from recpilot_jax.storage.caches import keep_compiled_programs

TARGET = 0.8


def bare_sampler(predictor: Predictor, histories: list[list[Any]]) -> Callable[[], object]:
    """Returns a call of the export's program alone, whose inputs and outputs stay on the device."""
    filters, runner = predictor.resolver.resolve(Filters()), predictor.runner
    queries = [predictor.queries.from_request(history, filters) for history in histories]
    batches = [queries[first : first + BATCH] for first in range(0, len(queries), BATCH)]
    inputs = jax.device_put([runner.inputs(batch, BATCH) for batch in batches])
    program = runner.program(runner.plan(filters), BATCH)
    return lambda: jax.block_until_ready([program(*each) for each in inputs])


@contextlib.contextmanager
def service(
    model: str, source: str | None = None, *flags: str
) -> Iterator[tuple[int, psutil.Process]]:
    """Starts the `serve` command with any `flags`, and yields its port and its process.

    `source` is the checkout whose code to run, if not this one.
    """
    model = str(Path(model).resolve())
    command = [sys.executable, "-m", "recpilot_jax.serve", f"--model={model}", "--port=0"]
    environment = os.environ | {serve.TOKEN: ""}
    with subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, text=True, env=environment, cwd=source
    ) as process:
        try:
            ports = (re.search(r"Listening on \S+:(\d+)", line) for line in process.stdout or ())
            port = next((int(found[1]) for found in ports if found), 0)
            require(port > 0, "serve did not start.")
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


class Load:
    """A closed-loop load, in which each client asks again as soon as it is answered."""

    def __init__(self, port: int, bodies: list[bytes], clients: int) -> None:
        self._port, self._bodies, self._clients = port, bodies, clients
        self.seconds: list[float] = []
        self.answers: dict[int, bytes] = {}
        self.errors = 0

    def __call__(self) -> None:
        left = enumerate(self._bodies)
        with ThreadPoolExecutor(self._clients) as pool:
            self.errors += sum(pool.map(self._client, [left] * self._clients))

    def _client(self, left: Iterator[tuple[int, bytes]]) -> int:
        errors, headers = 0, {"Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            for number, body in left:
                began = time.perf_counter()
                connection.request("POST", "/v1/recommend", body, headers)
                reply = connection.getresponse()
                self.answers[number] = reply.read()
                self.seconds.append(time.perf_counter() - began)
                errors += reply.status != 200
        return errors

    def latency(self) -> dict[str, float]:
        return {f"p{p}_ms": 1000 * float(np.percentile(self.seconds, p)) for p in (50, 99)}


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def same_share(records: list[dict[str, Any]], load: Load) -> float:
    """Returns the share of the service's answers that have `infer`'s ranking and sessions."""

    def gist(record: dict[str, Any]) -> list[Any]:
        items = [candidate["item"] for candidate in record.get("candidates", ())]
        return items + [trajectory["steps"] for trajectory in record.get("trajectories", ())]

    answers = load.answers.items()
    return statistics.mean(gist(json.loads(body)) == gist(records[n]) for n, body in answers)


def bodies_of(records: list[dict[str, Any]], **more: object) -> list[bytes]:
    return [
        json.dumps({"user": x["user"], "history": x["history"]} | more).encode() for x in records
    ]


def inferred(
    flags: argparse.Namespace, out: Path
) -> tuple[Predictor, argparse.Namespace, list[dict[str, Any]]]:
    """Runs `infer` on the log, and returns its model, its flags and its records."""
    paths = [f"--model={flags.model}", f"--data={flags.data}", f"--out={out}"]
    given = infer.parse(paths)
    given.lists_only = flags.lists_only
    predictor = Predictor(given.model)
    infer.write(predictor, given)
    return predictor, given, [json.loads(line) for line in out.read_text().splitlines()]


def measure_lists(flags: argparse.Namespace, out: Path) -> dict[str, Any]:
    bodies = bodies_of(inferred(flags, out)[2], lists_only=True)
    versions = {"serve": [flags.model]} | ({"against": flags.against} if flags.against else {})
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(service(*own)) for name, own in versions.items()}
        loads = {name: Load(port, bodies, flags.clients) for name, (port, _) in started.items()}

        def cpu_seconds(name: str) -> float:
            return sum(started[name][1].cpu_times()[:2])

        for load in loads.values():
            load()
            load.seconds.clear()
        before = {name: cpu_seconds(name) for name in loads}
        rounds = [{name: timed(load) for name, load in loads.items()} for _ in range(flags.turns)]
        services = {
            name: load.latency()
            | {
                "turns": [len(bodies) / seconds[name] for seconds in rounds],
                "cpu_ms": 1000 * (cpu_seconds(name) - before[name]) / len(load.seconds),
                "errors": load.errors,
            }
            for name, load in loads.items()
        }
    about = {"version": 1, "machine": machine(), "histories": len(bodies), "clients": flags.clients}
    return about | {"lists": services}


def show_lists(found: dict[str, Any]) -> None:
    print(f"{found['histories']:,} histories from {found['clients']} clients")
    median = {name: statistics.median(own["turns"]) for name, own in found["lists"].items()}
    for name, own in found["lists"].items():
        print(
            f"{name:8}{median[name]:8.1f} lists/s  "
            f"(range: {min(own['turns']):.1f} to {max(own['turns']):.1f})  "
            f"{own['cpu_ms']:.2f} ms of CPU each  "
            f"p50 {own['p50_ms']:.1f} ms, p99 {own['p99_ms']:.1f} ms  errors: {own['errors']}"
        )
    if "against" in median:
        print(f"serve is {median['serve'] / median['against']:.2f} times as fast as the other")


def measure(flags: argparse.Namespace, out: Path) -> dict[str, Any]:
    predictor, given, records = inferred(flags, out)
    bodies, for_lists = bodies_of(records), bodies_of(records, lists_only=True)
    with service(flags.model) as (port, _):
        lists = Load(port, for_lists, flags.clients)
        load, alone = Load(port, bodies, flags.clients), Load(port, bodies[:200], 1)
        implementations = {
            "sampler": bare_sampler(predictor, [record["history"] for record in records]),
            "infer": lambda: infer.write(predictor, given),
            "serve": load,
            "lists": lists,
        }
        implementations["sampler"](), load()
        load.seconds.clear()
        rounds = [
            {name: timed(call) for name, call in implementations.items()}
            for _ in range(flags.turns)
        ]
        alone()
    rates = {name: [len(records) / seconds[name] for seconds in rounds] for name in implementations}
    median = {name: statistics.median(each) for name, each in rates.items()}
    return {
        "version": 1,
        "machine": machine(),
        "made_up_data": predictor.card.made_up_data,
        "items": predictor.card.num_items,
        "histories": len(records),
        "mean_events": statistics.mean(len(record["history"]) for record in records),
        "histories_per_second": median,
        "turns": rates,
        "infer_of_sampler": median["infer"] / median["sampler"],
        "serve_of_infer": median["serve"] / median["infer"],
        "lists_of_serve": median["lists"] / median["serve"],
        "clients": flags.clients,
        "latency": load.latency(),
        "latency_of_one_client": alone.latency(),
        "errors": load.errors + alone.errors + lists.errors,
        "same_as_infer": same_share(records, load),
    }


def show(found: dict[str, Any]) -> None:
    print(
        f"{found['histories']:,} {'made-up ' * found['made_up_data']}histories of "
        f"{found['mean_events']:.0f} events on average, and {found['items']:,} items"
    )
    for name, rate in found["histories_per_second"].items():
        rates = found["turns"][name]
        print(f"{name:8}{rate:8.1f} histories/s  (range: {min(rates):.1f} to {max(rates):.1f})")
    for name in ("infer_of_sampler", "serve_of_infer"):
        verdict = "met" if found[name] >= TARGET and not found["errors"] else "MISSED"
        print(
            f"{name.replace('_', ' ')}: {found[name]:.0%}; the target of {TARGET:.0%} is {verdict}"
        )
    print(f"serve answers lists alone {found['lists_of_serve']:.1f} times as fast as records")
    for clients, name in ((found["clients"], "latency"), (1, "latency_of_one_client")):
        print("Clients {}: p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms".format(clients, **found[name]))
    print(f"Errors: {found['errors']}. Answers the same as infer's: {found['same_as_infer']:.1%}.")


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="runs/demo/export", help="`make run` writes this one")
    parser.add_argument("--data", default="runs/demo/demo_shop/log.csv", metavar="LOG")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--turns", type=int, default=5, help="timed rounds")
    parser.add_argument("--lists_only", action="store_true", help="time only `serve`'s lists")
    about = "with --lists_only, also time the `serve` of the checkout SOURCE, on its own export"
    parser.add_argument("--against", nargs=2, metavar=("EXPORT", "SOURCE"), help=about)
    parser.add_argument("--json", type=Path, metavar="FILE")
    flags = parser.parse_args()
    require(min(flags.clients, flags.turns) > 0, "--clients and --turns must be above 0.")
    require(flags.lists_only or not flags.against, "--against needs --lists_only.")
    keep_compiled_programs()
    run, display = (measure_lists, show_lists) if flags.lists_only else (measure, show)
    with tempfile.TemporaryDirectory() as scratch:
        found = run(flags, Path(scratch, "records.jsonl"))
    display(found)
    if flags.json:
        flags.json.write_text(json.dumps(found, indent=2) + "\n")


if __name__ == "__main__":
    main()
