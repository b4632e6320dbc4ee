"""Trains a RecTools model, and every few epochs saves its lists and prints a line of JSON."""

import json
import logging
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools import models
from rectools.dataset import Dataset

DEPTH = 10


def _dataset(user: np.ndarray, item: np.ndarray) -> Dataset:
    order = pd.to_datetime(np.arange(len(user)), unit="s")
    table = pd.DataFrame({"user_id": user, "item_id": item, "weight": 1, "datetime": order})
    return Dataset.construct(table)


def main() -> None:
    folder, settings, seed = Path(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    seed_everything(seed)
    log = np.load(folder / "log.npz")
    # RecTools trains on the end of each sequence alone, so a long one is given as several.
    piece = log["from_end"] // (settings["session_max_len"] + 1)
    training = _dataset(log["user"].astype(np.int64) * 2**20 + piece, log["item"])
    asked = _dataset(log["history_row"], log["history_item"])
    rows = np.unique(log["history_row"])
    pairs = log["user"].astype(np.int64) * 2**32 + log["item"]
    never_repeats = len(np.unique(pairs)) == len(pairs)

    most_seconds, every = settings.pop("most_seconds", 200), settings.pop("snapshot_epochs", 3)
    kind = getattr(models, settings.pop("model", "SASRecModel"))
    model = kind(n_factors=64, n_heads=2, **{"batch_size": 32, "loss": "softmax"} | settings)
    popular = np.argsort(-np.bincount(log["item"]))[:DEPTH]  # For a history with no known item.
    spent, seconds, epochs = 0.0, 0.0, 0
    while spent < most_seconds:
        began, on_the_clock = time.process_time(), time.monotonic()
        model.fit_partial(training, every, every)
        spent += time.process_time() - began
        seconds += time.monotonic() - on_the_clock
        epochs += every
        found = model.recommend(rows, asked, DEPTH, never_repeats, on_unsupported_targets="ignore")
        ranked = np.tile(popular, (log["histories"], 1))
        ranked[found["user_id"].astype(int)] = -1
        ranked[found["user_id"].astype(int), found["rank"] - 1] = found["item_id"]
        np.save(folder / f"{epochs}.npy", ranked)
        reached = {"epochs": epochs, "seconds": round(seconds), "drops_seen": never_repeats}
        print(json.dumps(reached), flush=True)


if __name__ == "__main__":
    main()
