"""The comparison of the default policy with its tuned peers, on one data set."""

from pathlib import Path
from typing import Any

import numpy as np
from peers.tuning import run_peer

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.run.results.evaluator import SAMPLED_USERS
from recpilot_jax.run.summary.labels import METRIC_LABELS, measure_label
from recpilot_jax.storage.files import read_json
from studies.policy import run_policy
from studies.tables import difference, figure, over_seeds, table

METHODS = "policy", "popularity", "recent", "item_knn", "lightgbm", "sasrec"
LABELS = {"item_knn": "item-kNN", "lightgbm": "LightGBM", "sasrec": "SASRec", "recent": "`recent`"}

Result = dict[str, Any]


def measure(
    dataset: Dataset, folder: Path, methods: list[str], seeds: list[int], flags: list[str]
) -> None:
    for method in methods:
        print(f"{folder.name}: {method}", flush=True)
        (folder / method).mkdir(exist_ok=True)
        if method != "policy":
            run_peer(method, dataset, seeds, folder / method)
        for seed in seeds * (method == "policy"):
            own = ["--gin_file=grpo.gin", *flags, f"--gin.SEED={seed}"]
            run_policy(dataset, own, folder / method / str(seed))


def report(dataset: Dataset, folder: Path) -> str:
    """Returns Markdown tables of all the results that the folder holds."""
    found = {m: list(map(read_json, sorted(folder.glob(f"{m}/*.json")))) for m in METHODS}
    runs, test = found.pop("policy"), HeldOut(dataset, Role.TEST)
    lists = {LABELS.get(m, m): [seed["test"] for seed in found[m]] for m in found if found[m]}
    validation = {LABELS.get(m, m): [seed["validation"] for seed in found[m]] for m in found}
    peers = list(lists)
    if runs:
        lists = {"RecPilot": [run["test"][run["chosen"]] for run in runs]} | lists
        validation["RecPilot"] = [run["validation"][run["chosen"]]["ndcg@10"] for run in runs]
    if not lists:
        return "Nothing has been measured."

    scores = {name: over_seeds(test, seeds) for name, seeds in lists.items()}
    columns = [
        METRIC_LABELS.get(name, f"Recall@10, {name} ({len(users):,})")
        for name, users in next(iter(scores.values())).items()
    ]
    rows = [
        [name, figure(np.mean(validation[name])), *(figure(x.mean()) for x in own.values())]
        for name, own in scores.items()
    ]
    parts = [f"{len(test.sessions):,} users.", table(["Method", "Validation", *columns], rows)]
    if runs and peers:
        ndcg = {name: own["ndcg@10"] for name, own in scores.items()}
        best = sorted(peers, key=lambda name: -ndcg[name].mean())[:2]
        gains = (f"over {name}: {difference(ndcg['RecPilot'], ndcg[name])}" for name in best)
        seeds = (test.score(np.array(seed))["ndcg@10"].mean() for seed in lists["RecPilot"])
        parts.append(
            f"Gain in NDCG@10 {'; '.join(gains)}. "
            f"By seed, RecPilot has {', '.join(map(figure, seeds))}."
        )
    return "\n\n".join(parts + ([_stages(test, runs), _trajectories(runs)] if runs else []))


def beside_published(dataset: Dataset, folder: Path, published: str) -> str:
    """Returns each seed's test figures to four places, as papers give them."""
    runs, test = map(read_json, sorted(folder.glob("policy/*.json"))), HeldOut(dataset, Role.TEST)
    seeds = [test.score(np.array(run["test"][run["chosen"]])) for run in runs]
    figures = np.array([[seed[name].mean() for name in ("recall@10", "ndcg@10")] for seed in seeds])
    labels = [*(f"Run {number + 1}" for number in range(len(seeds))), "Mean"]
    rows = zip(labels, [*figures, figures.mean(0)], strict=True)
    cells = [[label, *(f"{x:.4f}" for x in row)] for label, row in rows]
    about = f"{len(test.sessions):,} users. The NDCG@10 to reach is {published}."
    return f"{about}\n\n{table(['', 'Recall@10', 'NDCG@10'], cells)}"


def _stages(test: HeldOut, runs: list[Result]) -> str:
    rows, sampled = [], HeldOut(test.dataset, Role.TEST, SAMPLED_USERS)
    for label, users, key in (("intent", test, "test"), ("trajectory", sampled, "by_trajectory")):
        sl, grpo = (over_seeds(users, (r[key][s] for r in runs))["ndcg@10"] for s in STAGE_NAMES)
        gain = f"{grpo.mean() / sl.mean() - 1:+.1%}" if sl.any() else ""
        rows.append([label, figure(sl.mean()), figure(grpo.mean()), difference(grpo, sl), gain])
    return table(["NDCG@10 by", "Supervised", "GRPO", "Difference", "Gain"], rows)


def _trajectories(runs: list[Result]) -> str:
    def mean(source: str, name: str) -> str:
        values = [run["trajectories"][source].get(name) for run in runs]
        return "" if None in values else figure(np.mean(values))

    rows = [
        [measure_label(name), *(mean(source, name) for source in ("real", *STAGE_NAMES))]
        for name in runs[0]["trajectories"]["sl"]
    ]
    return table(["Sessions", "Real", "Supervised", "GRPO"], rows)
