"""The paper's ablation of its rewards, run with one seed on the default network."""

from pathlib import Path

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.run.results.evaluator import SAMPLED_USERS
from recpilot_jax.storage.files import read_json
from studies.policy import configured, run_policy
from studies.tables import difference, figure, over_seeds, table

NETWORK = "rewards/whole_network.gin"
FILES = [
    *(f"ablations/no_{part}.gin" for part in ("process", "constraints", "grammar")),
    *("grpo.gin", "rewards/paper.gin", "ablations/dense_only.gin"),
]


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    test, sampled = HeldOut(dataset, Role.TEST), HeldOut(dataset, Role.TEST, SAMPLED_USERS)
    rows, supervised = [], {}

    def add_row(label: str, run: Path, stage: str) -> None:
        found = read_json(run.with_suffix(".json"))
        row = [label]
        for users, key in ((test, "test"), (sampled, "by_trajectory")):
            scores = over_seeds(users, [found[key][stage]])
            ndcg = scores["ndcg@10"]
            row += [figure(scores["recall@5"].mean())] * (key == "test") + [figure(ndcg.mean())]
            if stage == "sl":
                supervised[key] = ndcg
            row.append(difference(ndcg, supervised[key]) if stage == "grpo" else "")
        measures = found["trajectories"][stage]
        rows.append([*row, figure(measures["well_formed"]), f"{measures['steps']:.1f}"])

    variants = {
        file: [*(f"--gin_file={x}" for x in dict.fromkeys(["grpo.gin", NETWORK, file])), *flags]
        for file in FILES
    }
    for grammar in (True, False):
        files = [f for f in variants if configured(variants[f]).policy.grammar == grammar]
        start = folder / f"sl{'' if grammar else '_no_grammar'}"
        if files:
            run_policy(dataset, [*variants[files[0]], "--gin.GRPO_STEPS=0"], start)
            add_row(f"supervised, grammar {'on' if grammar else 'off'}", start, "sl")
        for file in files:
            run_policy(dataset, variants[file], own := folder / Path(file).stem, after=start)
            add_row(f"`{file}`", own, "grpo")
    gain = "Gain over supervised"
    header = ["Run", "Recall@5", "NDCG@10", gain]
    return table([*header, "By trajectory", gain, "Well formed", "Steps"], rows)
