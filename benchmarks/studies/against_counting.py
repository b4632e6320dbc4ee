"""The default model's gain over the `counting` baseline, in one run of `train` with no refit."""

from pathlib import Path

from recpilot_jax import train
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.metrics import paired
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, StoredRanks
from recpilot_jax.storage.files import read_json
from studies.tables import gain, table


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    """GRPO is left out, since it does not change the list."""
    settings = "--gin_file=sl.gin", "--gin.RunConfig.refit=False", *flags
    train.main([*settings, f"--data={dataset.folder}", f"--run_dir={folder}"])
    return report(folder)


def report(folder: Path) -> str:
    results, ranks = read_json(folder / "results.json"), StoredRanks.read(folder / RANKS_FILE)
    k = results["protocol"]["k"]
    ours, theirs = (ranks.score(method, k) for method in ("sl", "counting"))
    rows = [
        ("Next session", name, ours[name].mean(), theirs[name].mean(), paired(own, theirs[name]))
        for name, own in ours.items()
    ]
    if "test" in (live := results["before_checkout"]):
        figures = (live["test"][method][f"ndcg@{k}"] for method in ("sl", "counting"))
        rows.append(("Before checkout", f"ndcg@{k}", *figures, live["leads"]["counting"]))
    cells = [[test, name, f"{a:.4f}", f"{b:.4f}", gain(pair)] for test, name, a, b, pair in rows]
    return table(["Test", "Metric", "RecPilot", "`counting`", "Gain"], cells)
