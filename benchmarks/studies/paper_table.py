"""The RecPilot paper's table on one log: its peers, its network and ablations, and our models."""

from pathlib import Path

import numpy as np
from peers.tuning import run_peer

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.evaluation.metrics import Z_95, PerUser
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.tuning import TunedBaselines
from recpilot_jax.storage.files import read_json, write_json
from studies.policy import test_lists
from studies.tables import difference, figure, table

USERS = 3000
"""Validation and the test each have at most this many users."""
METRICS = "recall@5", "recall@10", "ndcg@5", "ndcg@10"
BASELINES = {"popularity": "Popularity", "recent": "`recent`", "counting": "`counting`"}
IN_RECTOOLS = {"sampled_sasrec": "SASRec", "bert4rec": "BERT4Rec"}
_PEER = (
    *("--gin_file=sl.gin", "--gin_file=models/sasrec.gin", "--gin.PolicyConfig.dropout=0.2"),
    *("--gin.SL_STEPS=2000", "--gin.SupervisedConfig.validate_every=250"),
    "--gin.SupervisedConfig.learning_rate=6e-3",
)
NETWORKS = {
    "gru4rec": ("GRU4Rec", *_PEER, "--gin.PolicyConfig.network='peers.gru4rec.Gru4Rec'"),
    "mb_str": ("MB-STR", *_PEER, "--gin.PolicyConfig.network='peers.mb_str.MbStr'"),
    "supervised": ("Our default", "--gin_file=sl.gin"),
}
PAPER = (
    *("--gin_file=grpo.gin", "--gin_file=models/paper.gin", "--gin.GRPO_STEPS=300"),
    *("--gin.SupervisedConfig.validate_every=700", "--gin.SupervisedConfig.patience=4"),
)
SUPERVISED, WITH_GRPO = "The paper's network, supervised", "With GRPO"
AFTER_GRPO = {
    "paper_grpo": (WITH_GRPO,),
    "no_process": ("With GRPO, no process reward", "--gin_file=ablations/no_process.gin"),
    "no_constraints": ("With GRPO, no constraints", "--gin_file=ablations/no_constraints.gin"),
}
ROWS = (*BASELINES, *IN_RECTOOLS, *NETWORKS, "paper", *AFTER_GRPO)
PUBLISHED = {
    "BERT4Rec": ".053, .046",
    "GRU4Rec": ".062, .053",
    "SASRec": ".064, .058",
    "MB-STR": ".103, .088",
    SUPERVISED: ".119, .098",
    WITH_GRPO: ".156, .129",
    AFTER_GRPO["no_process"][0]: ".145",
    AFTER_GRPO["no_constraints"][0]: ".144",
}
"""The paper's Recall@5 and NDCG@10, on its own Tmall log."""


def supervised_lists(dataset: Dataset, folder: Path, flags: list[str], test: HeldOut) -> Ranked:
    """Trains the paper's network with no GRPO."""
    return test_lists(dataset, [*PAPER, *flags, "--gin.GRPO_STEPS=0"], folder / "paper", test)


def run(dataset: Dataset, folder: Path, flags: list[str], rows: list[str]) -> str:
    """Measures some `ROWS`. `flags` are for the paper's network."""
    test, lists = HeldOut(dataset, Role.TEST, USERS), {}
    for name in rows:
        if name in BASELINES:
            lists[BASELINES[name]] = baseline_lists(dataset, name, folder, test)
        elif name in IN_RECTOOLS:
            (folder / name).mkdir(exist_ok=True)
            run_peer(name, dataset, [0], folder / name, USERS)
            lists[IN_RECTOOLS[name]] = np.array(read_json(folder / name / "0.json")["test"])
        elif name in NETWORKS:
            label, *own = NETWORKS[name]
            lists[label] = test_lists(dataset, own, folder / name, test)
        else:
            lists[SUPERVISED] = supervised_lists(dataset, folder, flags, test)
        if name in AFTER_GRPO:
            label, *own = AFTER_GRPO[name]
            settings = [*PAPER, *own, *flags]
            lists[label] = test_lists(dataset, settings, folder / name, test, folder / "paper")
    scores = {label: test.score(ranked) for label, ranked in lists.items()}
    cells = [
        [label, *(_with_margin(own[x]) for x in METRICS), PUBLISHED.get(label, "")]
        for label, own in scores.items()
    ]
    text = f"{len(test.sessions):,} users.\n\n"
    text += table(["Method", *METRICS, "The paper's Recall@5, NDCG@10"], cells)
    for metric in ("recall@5", "ndcg@10") if WITH_GRPO in scores else ():
        before, after = (scores[label][metric] for label in (SUPERVISED, WITH_GRPO))
        relative = after.mean() / before.mean() - 1
        text += f"\n\nGRPO's gain in {metric} is {difference(after, before)}, or {relative:+.0%}."
    return text


def baseline_lists(dataset: Dataset, name: str, folder: Path, test: HeldOut) -> Ranked:
    if not (path := folder / f"{name}.json").exists():
        lists, _ = TunedBaselines(dataset, EvaluationConfig(ease_items=0), [name]).lists(test)
        write_json(path, lists[name].tolist())
    return np.array(read_json(path))


def _with_margin(values: PerUser) -> str:
    return f"{figure(values.mean())} ± {figure(Z_95 * values.std(ddof=1) / len(values) ** 0.5)}"
