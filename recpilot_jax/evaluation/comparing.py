"""Compares training runs on their shared test set, by paired differences from the first run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from recpilot_jax.errors import require, require_list_length
from recpilot_jax.evaluation.baselines import NAMES
from recpilot_jax.evaluation.metrics import means, paired
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, RESULTS_VERSION, StoredRanks
from recpilot_jax.storage.files import read_manifest
from recpilot_jax.storage.paths import Location


class _Tested(NamedTuple):
    """A training run's folder, with its stored test metrics and the ranks of the test purchases."""

    folder: Location
    results: dict[str, Any]
    ranks: StoredRanks


def compare_runs(folders: Sequence[Location], k: int | None = None) -> list[dict[str, Any]]:
    """Returns a dict of test metrics for each run's exported model, then for the best baseline."""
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
    reference = first.ranks.score(first.results["best"], k)[ndcg]

    def row(run: _Tested, method: str) -> dict[str, Any]:
        scores, others = run.ranks.score(method, k), run.results["beyond_accuracy"][method]
        return {
            "run": str(run.folder),
            "method": method,
            "users": len(reference),
            **means(scores),
            **{name: value for name, value in others.items() if name.endswith(f"@{k}")},
            **paired(scores[ndcg], reference),
            "made_up_data": run.results["made_up_data"],
            "carried_on": run.results["carried_on"] and method not in NAMES,
            "learnt_before": run.results.get("learnt_before") if method not in NAMES else None,
        }

    baselines = [row(run, name) for run in runs for name in NAMES if name in run.ranks.ranks]
    exports = [row(run, run.results["best"]) for run in runs]
    return [*exports, max(baselines, key=lambda found: found[ndcg])]


def _read(folder: Location) -> _Tested:
    results = read_manifest(folder / "results.json", RESULTS_VERSION, "a finished run")
    require(bool(results["test"]), f"{folder} was trained on every session, so it has no test.")
    require(
        "protocol" in results and (folder / RANKS_FILE).exists(),
        f"{folder} has no {RANKS_FILE}. Run `evaluate --run_dir {folder}` to write it.",
    )
    return _Tested(folder, results, StoredRanks.read(folder / RANKS_FILE))
