"""Times ten items for every user of a log, beside RecTools' SASRec and implicit's ALS.

Each has the export's width, and one earlier call to warm up. The peers, and `ours`, have the log in
memory in their own form. `top_items` starts from a pandas table of the CSV log.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import sasrec

import recpilot_jax
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.ordering import OrderedLog
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.errors import require
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.log_lists import LogLists
from recpilot_jax.model.log_reading import read_any_log
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.storage.caches import keep_compiled_programs


def our_seconds(predictor: Predictor, log: str) -> float:
    with connect() as database:
        layout = read_any_log(database, log, predictor.card, DEFAULT_OPTIONS)
        lists = LogLists(predictor, database, layout, predictor.resolver.resolve(Filters(10)))
        next(iter(lists))
        began = time.perf_counter()
        lists.whole()
        return time.perf_counter() - began


def top_items_seconds(model: Path, log: str) -> float:
    table, recommender = (
        pd.read_csv(log, dtype={"user": str, "item": str}),
        recpilot_jax.load(model),
    )
    recommender.top_items(table)
    began = time.perf_counter()
    recommender.top_items(table)
    return time.perf_counter() - began


def save_events(predictor: Predictor, log: str, path: Path) -> int:
    """Saves each event's user and item for the peers, in order, and returns the users."""
    with connect() as database:
        layout = read_any_log(database, log, predictor.card, DEFAULT_OPTIONS)
        ordered = OrderedLog(database, layout, predictor.card.data, for_training=False)
        np.save(path, np.hstack([(part.user, part.item) for part in ordered.parts()]))
        return ordered.user_count


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="an export folder")
    parser.add_argument("--data", required=True, metavar="LOG")
    flags = parser.parse_args()
    require(sasrec.PYTHON.exists(), "The peers are not installed. Run `make quality-peers`.")
    keep_compiled_programs()
    predictor, worker = Predictor(flags.model), Path(sasrec.__file__).with_name("lists_worker.py")
    seconds = {"ours": our_seconds(predictor, flags.data)}
    seconds["top_items"] = top_items_seconds(flags.model, flags.data)
    with tempfile.TemporaryDirectory() as scratch:
        users = save_events(predictor, flags.data, events := Path(scratch, "events.npy"))
        command = [sasrec.PYTHON, "-P", worker, events, str(predictor.card.policy.table_width)]
        seconds |= json.loads(subprocess.check_output(command))
    print(f"{users:,} users, and {predictor.card.num_items:,} items in our table")
    for name, own in seconds.items():
        ratio = own / seconds["ours"]
        print(f"{name:10}{own:8.1f} s{users / own:10,.0f} lists/s{ratio:6.2f} x ours")


if __name__ == "__main__":
    main()
