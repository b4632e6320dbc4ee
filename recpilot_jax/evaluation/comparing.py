"""Compares training runs on their shared test set, by paired differences from the first run."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.errors import require, require_list_length
from recpilot_jax.evaluation.baselines import NAMES
from recpilot_jax.evaluation.metrics import means, paired_over_seeds
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, RESULTS_VERSION, StoredRanks
from recpilot_jax.storage import migrations
from recpilot_jax.storage.files import read_json, read_manifest
from recpilot_jax.storage.paths import Location

_RECIPE = "config", "fingerprint", "init_from", "attribute_values"
"""The fields of `run.json` that the runs of one pooled row share, but for the seed."""


class _Tested(NamedTuple):
    """A training run's folder, with its stored test metrics and the ranks of the test purchases."""

    folder: Location
    results: dict[str, Any]
    ranks: StoredRanks


def compare_runs(
    folders: Sequence[Location], k: int | None = None, pool: bool = False
) -> list[dict[str, Any]]:
    """Returns a dict of test metrics for each run's exported model, then for the best baseline.

    With `pool`, runs that differ only in their seed share a row.
    """
    require(len(folders) > 1, "Name at least two runs to compare.")
    runs = [_read(folder) for folder in folders]
    first = runs[0]
    k = first.results["protocol"]["k"] if k is None else k
    require_list_length(k)
    for run in runs:
        require(
            run.ranks.test_digest == first.ranks.test_digest,
            f"{run.folder} and {first.folder} were tested on different users or purchases, so they "
            "cannot be paired. Train them on one log with one split.",
        )
        require(
            run.results["protocol"]["deny_seen"] == first.results["protocol"]["deny_seen"],
            f"Only one of {run.folder} and {first.folder} has EvaluationConfig.deny_seen.",
        )
        require(
            k <= run.ranks.depth,
            f"{run.folder} ranked {run.ranks.depth} items, and k is {k}. To test it again, repeat "
            f"its `train` command with --gin.EvaluationConfig.k={k}.",
        )

    ndcg = f"ndcg@{k}"
    groups = _by_seed(runs) if pool else [[run] for run in runs]
    reference = np.array([run.ranks.score(run.results["best"], k)[ndcg] for run in groups[0]])

    def row(seeds: list[_Tested], baseline: str = "") -> dict[str, Any]:
        methods = [(run, baseline or run.results["best"]) for run in seeds]
        scores = [run.ranks.score(method, k) for run, method in methods]
        figures = [
            means(own) | run.results["beyond_accuracy"][method]
            for own, (run, method) in zip(scores, methods, strict=True)
        ]
        run, method = methods[0]
        return {
            "run": str(run.folder),
            "method": method,
            "users": reference.shape[1],
            **({"seeds": len(seeds)} if pool else {}),
            **{
                name: float(np.mean([seed[name] for seed in figures]))
                for name in figures[0]
                if name.endswith(f"@{k}") and all(name in seed for seed in figures)
            },
            **paired_over_seeds(np.array([own[ndcg] for own in scores]), reference),
            "made_up_data": run.results["made_up_data"],
            "carried_on": run.results["carried_on"] and not baseline,
            "learnt_before": None if baseline else run.results.get("learnt_before"),
        }

    baselines = [row([run], name) for run in runs for name in NAMES if name in run.ranks.ranks]
    return [*map(row, groups), max(baselines, key=lambda found: found[ndcg])]


def _by_seed(runs: list[_Tested]) -> list[list[_Tested]]:
    """Groups the runs whose settings are the same but for the seed."""
    groups: dict[str, dict[int, _Tested]] = {}
    for run in runs:
        stored = migrations.run_manifest(read_json(run.folder / "run.json"))
        seed = stored["config"].pop("seed")
        seeds = groups.setdefault(json.dumps([stored.get(x) for x in _RECIPE], sort_keys=True), {})
        same = seeds.setdefault(seed, run)
        require(same is run, f"{run.folder} and {same.folder} have the same settings and seed.")
    require(
        len(groups) < len(runs), "No two runs differ in their seed alone, so none can be pooled."
    )
    return [list(seeds.values()) for seeds in groups.values()]


def _read(folder: Location) -> _Tested:
    results = read_manifest(folder / "results.json", RESULTS_VERSION, "a finished run")
    require(bool(results["test"]), f"{folder} was trained on every session, so it has no test.")
    require(
        "protocol" in results and (folder / RANKS_FILE).exists(),
        f"{folder} has no {RANKS_FILE}. Run `evaluate --run_dir {folder}` to write it.",
    )
    return _Tested(folder, results, StoredRanks.read(folder / RANKS_FILE))
