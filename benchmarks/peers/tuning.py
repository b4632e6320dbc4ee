"""Choosing a peer's settings and stopping point on validation, and keeping its lists."""

import contextlib
import importlib
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.storage.files import read_json, write_json

MODULES = {
    "popularity": "counting",
    "recent": "counting",
    "item_knn": "counting",
    "lightgbm": "boosted_trees",
    "sasrec": "sasrec",
    "sampled_sasrec": "sasrec",
    "bert4rec": "sasrec",
}


def run_peer(
    name: str, dataset: Dataset, seeds: list[int], folder: Path, most_users: int = 0
) -> None:
    """Tunes a peer over its grid with the first seed, and reruns the best settings with the rest.

    Each seed's result is saved as `SEED.json`, and is not computed again.
    """
    method = importlib.import_module(f"peers.{MODULES[name]}").METHODS[name]
    seeds = seeds if method.SEEDED else seeds[:1]
    missing = [seed for seed in seeds if not (folder / f"{seed}.json").exists()]
    if not missing:
        return
    validation, test = (HeldOut(dataset, x, most_users) for x in (Role.VALIDATION, Role.TEST))
    peer = method(dataset, np.concatenate([validation.sessions, test.sessions]))
    for seed in missing:
        first = folder / f"{seeds[0]}.json"
        grid = [read_json(first)["settings"]] if first.exists() else method.GRID
        trials = [_trial(peer, settings, seed, validation) for settings in grid]
        write_json(folder / f"{seed}.json", max(trials, key=lambda trial: trial["validation"]))


def _trial(peer: Any, settings: dict[str, Any], seed: int, validation: HeldOut) -> dict[str, Any]:
    best, waited, began, users = {"validation": -1.0}, 0, time.monotonic(), len(validation.sessions)
    with contextlib.closing(peer.fit(settings, seed)) as snapshots:
        for ranked, reached in snapshots:
            score = float(validation.score(ranked[:users])["ndcg@10"].mean())
            waited += 1
            if score > best["validation"]:
                best, waited = {"validation": score, "settings": settings, "reached": reached}, 0
                test = ranked[users:].tolist()
            if waited == peer.PATIENCE:
                break
    best |= {"last": reached, "seconds": round(time.monotonic() - began)}
    print(f"  seed {seed}: {json.dumps(best)}", flush=True)
    return best | {"test": test}
