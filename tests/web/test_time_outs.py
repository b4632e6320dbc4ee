import re
import signal
import socket
import subprocess
import sys

import pytest

SERVICE = """
import asyncio, sys
from recpilot_jax.process.signals import exit_on_signals
from recpilot_jax.web import listening
from recpilot_jax.web.app import make_app
exit_on_signals()
listening.READ_SECONDS, listening.SHUTDOWN_SECONDS = 1, 0.2
import argparse
app = make_app("Slow", "", 1000)
@app.post("/")
async def wait(seconds: list[float]):
    print("waiting", flush=True)
    await asyncio.sleep(seconds[0])
flags = argparse.Namespace(host="127.0.0.1", port=0, allow_no_token=False)
listening.listen(app, listening.bind(flags, "NO_TOKEN")[0])
"""
HEAD = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 5\r\n\r\n"


@pytest.fixture
def service():
    with subprocess.Popen([sys.executable, "-c", SERVICE], stdout=-1, stderr=-1) as process:
        try:
            yield process, int(re.search(rb":(\d+)\.", process.stdout.readline())[1])
        finally:
            process.kill()


def sending(port, content):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    client.sendall(content)
    with client:
        return client.makefile("rb")


def test_slow_clients_are_cut_off_and_no_request_holds_up_a_shutdown(service):
    process, port = service
    silent, half_head, half_body, slow_answer = (
        sending(port, content) for content in (b"", HEAD[:20], HEAD + b"[9", HEAD + b"[1.5]")
    )
    assert (silent.read(), half_head.read()) == (b"", b"")
    assert half_body.read().startswith(b"HTTP/1.1 408")
    assert slow_answer.readline().startswith(b"HTTP/1.1 200")

    half_body, endless = sending(port, HEAD + b"[9"), sending(port, HEAD + b"[999]")
    assert [process.stdout.readline() for _ in range(2)] == [b"waiting\n"] * 2
    process.send_signal(signal.SIGTERM)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 143
    assert endless.read().startswith(b"HTTP/1.1 503")
    assert half_body.read()[9:12] in (b"503", b"408")
