"""A real Redis or Valkey server on the loopback address."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest


class RedisServer:
    """Keeps an append-only file in `folder`, so it can be killed and started again."""

    def __init__(self, folder):
        self._redis, installed = pytest.importorskip("redis"), Path(__file__).parents[1] / ".venv"
        names = installed / "valkey/bin/valkey-server", "valkey-server", "redis-server"
        program = next(filter(None, map(shutil.which, names)), None)
        if not program:
            pytest.skip("there is no Redis or Valkey server; `make valkey` installs one")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}/0"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
        self._command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                return self._redis.Redis.from_url(self.url).ping()
            except self._redis.ConnectionError:
                time.sleep(0.02)
        raise RuntimeError("The server did not start.")

    def kill(self):
        self._process.kill()
        self._process.wait()
