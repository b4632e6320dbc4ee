"""The default network's sizes on one log: each one's test score, and quality against compute."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.metrics import paired
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.run.training.metric_log import read_metrics
from recpilot_jax.storage.files import read_json
from studies.policy import test_lists
from studies.tables import gain, table

SIZES = "small", "base", "large"
VALIDATION = "validation/ndcg@10"


def run(dataset: Dataset, folder: Path, flags: list[str], sizes: Sequence[str]) -> str:
    """Trains each size's supervised stage, and pairs its test NDCG with the first size's."""
    rows, scores, test = [], [], HeldOut(dataset, Role.TEST)
    for size in sizes:
        settings = ["--gin_file=sl.gin", f"--gin_file=models/{size}.gin", *flags]
        lists = test_lists(dataset, settings, folder / size, test)
        k, flops = lists.shape[1], curve(folder / size)[0][-1]
        scores.append(test.score(lists, [k])[f"ndcg@{k}"])
        found = read_json(folder / f"{size}.json")
        cells = f"{found['parameters']:,}", f"{flops:.1e}", f"{scores[-1].mean():.4f}"
        rows.append([f"`{size}`", *cells, gain(paired(scores[-1], scores[0]))])
    return table(["Size", "Parameters", "FLOPs", f"NDCG@{k}", f"Gain over `{sizes[0]}`"], rows)


def curve(run_folder: Path) -> tuple[np.ndarray, list[float]]:
    """Returns the model FLOPs spent before each validation of a run, and its NDCG@10."""
    metrics = read_metrics(run_folder)
    steps, flops = np.transpose([(x["step"], x["flops"]) for x in metrics if "flops" in x])
    scores = {x["step"]: x[VALIDATION] for x in metrics if VALIDATION in x}
    spent = np.cumsum(np.diff(steps, prepend=0) * flops)
    return np.interp(list(scores), steps, spent), list(scores.values())


def draw(folders: dict[str, Path], sizes: Sequence[str], path: Path) -> None:
    """Plots each size's validation NDCG against its FLOPs, in a panel for each titled folder."""
    from matplotlib.figure import Figure

    figure = Figure((4.5 * len(folders), 3.5), layout="constrained")
    for panel, title in zip(
        figure.subplots(1, len(folders), squeeze=False)[0], folders, strict=True
    ):
        for size in sizes:
            panel.semilogx(*curve(folders[title] / size), marker="o", label=size)
        panel.set(
            title=title.replace("`", ""), xlabel="Training FLOPs", ylabel="Validation NDCG@10"
        )
        panel.grid(alpha=0.3)
        panel.legend()
    figure.savefig(path, dpi=100)
