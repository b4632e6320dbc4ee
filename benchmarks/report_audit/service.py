"""Runs the report service in a process of its own, and fetches what it writes."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx

Json = dict[str, Any]


class Written(NamedTuple):
    """One report as JSON, HTML and Markdown."""

    json: Json
    html: str
    markdown: str


@contextlib.contextmanager
def running(items: Path, format_name: str) -> Iterator[httpx.Client]:
    """Starts the service on a free loopback port with an empty memory, and yields its client."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "recpilot_jax.report", "--serve", "--port=0"]
        command += [f"--items={items}", f"--format={format_name}", f"--memory={folder}/memory"]
        environment = {k: v for k, v in os.environ.items() if k != "RECPILOT_REPORT_TOKEN"}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        ) as process:
            try:
                assert process.stdout
                said = ""
                while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
                    if not (line := process.stdout.readline()):
                        raise RuntimeError(f"The service did not start:\n{said}")
                    said += line
                # A full pipe would stop the service.
                threading.Thread(target=process.stdout.read, daemon=True).start()
                with httpx.Client(base_url=url[0], trust_env=False, timeout=90) as client:
                    yield client
            finally:
                process.terminate()


def write(client: httpx.Client, record: Json) -> Written:
    """Requests a record's report from the service, and fetches it in all three formats."""
    reply = client.post("/v1/reports?wait=60", json=record)
    if reply.status_code != 200:
        raise RuntimeError(f"No report for {record['user']}: {reply.text[:500]}")
    report = reply.json()["report"]
    pages = [client.get(f"/v1/reports/{report['id']}.{form}") for form in ("html", "md")]
    return Written(report, *(page.raise_for_status().text for page in pages))
