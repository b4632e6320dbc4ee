import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from recpilot_jax.data.demo_shop import write_demo_shop
from tests.fixtures import DAY, TINY_GIN

PAGE = Path(__file__).parents[1] / "docs/production.md"


@pytest.mark.slow
def test_the_pages_commands_run_on_the_demo_shop(tmp_path):
    """The test stands in for the page's first block, which names the log."""
    demo = write_demo_shop(tmp_path / "demo", shoppers=100)
    log = pd.read_csv(demo.log, dtype={"item": str})
    is_new = log.time // DAY > log.time.max() // DAY - 14
    (tmp_path / "log").mkdir()
    log[~is_new].to_csv(tmp_path / "log/history.csv", index=False)
    log[is_new].to_csv(tmp_path / "today.csv", index=False)
    (tmp_path / "tiny.gin").write_text(TINY_GIN + "GRPO_STEPS = 0\nRunConfig.refit = True\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    user, item = log.user[0], log.item[0]
    _, *blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    script = f"trap 'kill %1 || true' EXIT; options=--gin_file=tiny.gin user={user} item={item} "
    script += f"port={port}\n{''.join(blocks)}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    for said in ('"verdict"', '"added":1', "Wrote models/shop.", '"generation":3', "Erased from"):
        assert said in done.stdout
    holders = (x for x in tmp_path.rglob("*") if x.is_file() and user.encode() in x.read_bytes())
    assert {file.parent.name for file in holders} == {"demo", "log"}
