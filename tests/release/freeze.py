"""Writes one tiny file of every stored format, for later releases to open.

Run it from the root of a checkout of the release: `python PATH/TO/freeze.py NEW_FOLDER`.
All the data is made up.
"""

import contextlib
import csv
import io
import itertools
import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

TRAIN = ["--gin_file=tiny.gin", "--data=log.csv", "--items=items.csv"]
REFIT = "--gin.RunConfig.refit=True"
STEER = "--gin.GrpoConfig.own_rewards={'column(price)': 0.0005}"
STOPS = {"stopped_in_sl": 6, "stopped_in_grpo": 16, "stopped_in_refit": 21}
"""The steps, of all stages together, after which each run is sent SIGTERM."""
SPLITS = {
    "prepared": [],
    "prepared_by_days": ["--gin.DataConfig.holdout_days=30"],
    "prepared_in_session": ["--gin_file=data/in_session.gin"],
}
MODELS = {
    "finished/export": "records.jsonl",
    "finished/final": "final_records.jsonl",
    "steered_export": "steered_records.jsonl",
}
ASKED_USERS = 4
UNTIDY_ROWS = """NULL,0105,purchase,1736000000,1
NULL,0106,purchase,1737000000,1
made-up-0010,NULL,click,1736000000,1
made-up-0011,0105,purchase,1750000000,-1
made-up-0012,0201,cart,2025-03-01T18:55:00-05:00,1
made-up-0012,0201,purchase,2025-03-01T19:05:00-05:00,1
made-up-0013,unlisted,click,1736000000,1
made-up-0014,unlisted,click,1736000000,1
"""
"""Guests, a missing item, a return, a visit over midnight UTC and an item that is not listed."""


def write_inputs():
    from tests.appliance_shop import write_appliance_shop
    from tests.fixtures import TINY_GIN

    write_appliance_shop(Path(), shoppers=60)
    Path("tiny.gin").write_text(TINY_GIN.lstrip())
    header, *rows = Path("log.csv").read_text().splitlines()
    asked = [row for row in rows if int(row.partition(",")[0][-4:]) < ASKED_USERS]
    Path("asked.csv").write_text("\n".join([header, *asked, ""]))
    counted = "".join(f"{row},1\n" for row in rows)
    Path("log.csv").write_text(f"{header},quantity\n{counted}{UNTIDY_ROWS}")
    Path("new_items.csv").write_text("item,title\nnew,Brulo F999 fridge\n")


def write_runs():
    from recpilot_jax import add_items, prepare, train
    from recpilot_jax.run.training.stopping import StopNotice

    for folder, flags in SPLITS.items():
        prepare.main([*TRAIN, *flags, f"--out={folder}"])
    train.main([*TRAIN, REFIT, "--run_dir=finished"])
    for folder, stop in STOPS.items():
        poll, polls = StopNotice.poll, itertools.count(1)

        def poll_after_signal(self, stop=stop, poll=poll, polls=polls):
            if next(polls) == stop:
                os.kill(os.getpid(), signal.SIGTERM)
            return poll(self)

        with mock.patch.object(StopNotice, "poll", poll_after_signal):  # noqa: SIM117
            with contextlib.suppress(SystemExit):
                train.main([*TRAIN, REFIT, f"--run_dir={folder}"])
    train.main([TRAIN[0], STEER, "--data=prepared", "--run_dir=steered_run"])
    shutil.move("steered_run/export", "steered_export")
    shutil.rmtree("steered_run")
    add_items.main(["--model=finished/export", "--items=new_items.csv", "--out=finished/export"])


def printed_by(command, flags):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        command.main(flags)
    return printed.getvalue()


def write_answers():
    from recpilot_jax import feedback, infer, memory, report

    for model, out in (*MODELS.items(), ("finished/export", "records.parquet")):
        infer.main([f"--model={model}", "--data=asked.csv", "--reasons", f"--out={out}"])
    infer.main(["--model=finished/final", "--data=asked.csv", "--lists_only", "--out=lists.csv"])
    users = ["--user=made-up-0000", "--user=made-up-0001"]
    report.main(["--trajectories=records.jsonl", "--items=items.csv", "--out=reports", *users])
    stored = "--memory=reports/memory.sqlite"
    for item in list(csv.DictReader(Path("items.csv").read_text().splitlines()))[::10]:
        bought = [f"--bought={item['item']}", f"--id=order-{item['item']}"]
        printed_by(feedback, [stored, "--items=items.csv", users[0], *bought])
    Path("remembered.json").write_text(printed_by(memory, [stored, "--show=made-up-0000"]))


def write_shown_log():
    """Shows each user two items a minute before their first purchase, from one of two models."""
    from recpilot_jax import compare_shown
    from recpilot_jax.serving.shown_log import ShownLog

    shown, first = ShownLog(Path("shown.jsonl")), {}
    for row in csv.DictReader(Path("log.csv").read_text().splitlines()[:-8]):
        if row["action"] == "purchase":
            first.setdefault(row["user"], row)
    for number, (user, row) in enumerate(first.items()):
        items = ["0105", row["item"] if number % 3 else "0106"]
        answer = {"id": f"answer-{number}", "model": "ab"[number % 2]}
        answer["candidates"] = [{"item": item} for item in items]
        with mock.patch("time.time", return_value=int(row["time"]) - 60):
            shown.write("recommend", user, answer)
    flags = ["--shown=shown.jsonl", "--data=log.csv", "--json"]
    Path("compared.json").write_text(json.dumps(json.loads(printed_by(compare_shown, flags))))


def pack(archive):
    """Packs the working folder, without the names of this machine and its paths."""
    for events in list(Path().rglob("tensorboard")):
        shutil.rmtree(events)
    for kept in list(Path().rglob("checkpoints")):  # Each run's latest alone halves the size.
        for earlier in sorted(kept.glob("[0-9]*"), key=lambda step: int(step.name))[:-1]:
            shutil.rmtree(earlier)
    for note in Path().rglob("commit_success.txt"):
        note.write_text(note.read_text().replace(f"{Path.cwd()}/", ""))
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        packed.add(
            ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


def main():
    out = Path(sys.argv[1]).resolve()
    sys.path.insert(0, os.environ.setdefault("PYTHONPATH", str(Path.cwd())))
    import jax

    import tests.conftest  # noqa: F401  It sets up the tests' four devices.

    # Or the artefacts would hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    with tempfile.TemporaryDirectory() as files:
        os.chdir(files)
        write_inputs()
        write_runs()
        write_answers()
        write_shown_log()
        out.mkdir()
        pack(out / "files.tar.xz")


if __name__ == "__main__":
    main()
