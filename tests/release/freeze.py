"""Writes one tiny file of every stored format, and the public surface, for later releases to keep.

Run it from the root of a checkout of the release: `python PATH/TO/freeze.py NEW_FOLDER`.
All the data is made up.
"""

import contextlib
import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

TRAIN = ["--gin_file=tiny.gin", "--data=log.csv", "--items=items.csv"]
PAPER = ["--gin_file=tiny.gin", "--gin_file=models/paper.gin", "--gin_file=small.gin"]
STOPS = {"stopped_in_sl": 6, "stopped_in_grpo": 16}
"""The steps, of both stages together, after which each run is sent SIGTERM."""
ASKED_USERS = 4
SMALL_GIN = """PolicyConfig.width = 16
PolicyConfig.mlp_width = 32
PolicyConfig.head_width = 8
PolicyConfig.encoder_layers = 1
PolicyConfig.decoder_layers = 1
PolicyConfig.history_length = 24
GrpoConfig.group_size = 4
"""


def write_inputs():
    from recpilot_jax.data.demo_shop import write_demo_shop
    from tests.fixtures import TINY_GIN

    write_demo_shop(Path(), shoppers=60)
    Path("tiny.gin").write_text(TINY_GIN.lstrip())
    Path("small.gin").write_text(SMALL_GIN)
    header, *rows = Path("log.csv").read_text().splitlines(keepends=True)
    asked = [row for row in rows if int(row.partition(",")[0][-4:]) < ASKED_USERS]
    Path("asked.csv").write_text("".join([header, *asked]))
    Path("new_items.csv").write_text("item,title\nnew,Brulo F999 fridge\n")


def write_runs():
    from recpilot_jax import add_items, prepare, train
    from recpilot_jax.run.stopping import StopNotice

    prepare.main([*TRAIN, "--out=prepared"])
    train.main([*TRAIN, "--run_dir=finished"])
    for folder, stop in STOPS.items():
        poll, polls = StopNotice.poll, itertools.count(1)

        def poll_after_signal(self, stop=stop, poll=poll, polls=polls):
            if next(polls) == stop:
                os.kill(os.getpid(), signal.SIGTERM)
            return poll(self)

        with mock.patch.object(StopNotice, "poll", poll_after_signal):  # noqa: SIM117
            with contextlib.suppress(SystemExit):
                train.main([*TRAIN, f"--run_dir={folder}"])
    train.main([*PAPER, "--data=prepared", "--run_dir=paper_run"])
    shutil.move("paper_run/export", "paper_export")
    shutil.rmtree("paper_run")
    add_items.main(["--model=finished/export", "--items=new_items.csv", "--out=finished/export"])


def write_answers():
    from recpilot_jax import feedback, infer, report

    for model, out in (
        ("finished/export", "records.jsonl"),
        ("finished/export", "records.parquet"),
        ("paper_export", "paper_records.jsonl"),
    ):
        infer.main([f"--model={model}", "--data=asked.csv", f"--out={out}"])
    users = ["--user=made-up-0000", "--user=made-up-0001"]
    report.main(["--trajectories=records.jsonl", "--items=items.csv", "--out=reports", *users])
    memory = "--memory=reports/memory.sqlite"
    for candidate in json.loads(Path("records.jsonl").read_text().splitlines()[0])["candidates"]:
        bought = [f"--bought={candidate['item']}", f"--id=order-{candidate['item']}"]
        feedback.main([memory, "--items=items.csv", users[0], *bought])
    shown = [sys.executable, "-m", "recpilot_jax.memory", memory, "--show=made-up-0000"]
    Path("remembered.json").write_bytes(subprocess.check_output(shown))


def pack(archive):
    """Packs the working folder, without the names of this machine and its paths."""
    for events in Path().glob("*/tensorboard"):
        shutil.rmtree(events)
    for kept in Path().glob("*/checkpoints"):  # Each run's latest alone, which halves the size.
        for earlier in sorted(kept.glob("[0-9]*"), key=lambda step: int(step.name))[:-1]:
            shutil.rmtree(earlier)
    for note in Path().rglob("commit_success.txt"):
        note.write_text(note.read_text().replace(f"{Path.cwd()}/", ""))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(
            ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


def main():
    out, surface = Path(sys.argv[1]).resolve(), Path(__file__).resolve().with_name("surface.py")
    sys.path.insert(0, os.environ.setdefault("PYTHONPATH", str(Path.cwd())))
    import jax

    import tests.conftest  # noqa: F401  It sets up the tests' four devices.

    # Or the artefacts would hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as scratch:
        os.chdir(files)
        write_inputs()
        write_runs()
        write_answers()
        lines = runpy.run_path(str(surface))["describe"](Path("finished"), "items.csv", scratch)
        out.mkdir()
        pack(out / "files.tar.xz")
    (out / "surface.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
