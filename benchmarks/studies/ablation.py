"""The paper's ablation of its rewards, run with one seed on the default network."""

from pathlib import Path

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.run.results.evaluator import SAMPLED_USERS
from recpilot_jax.storage.files import read_json
from studies.policy import configured, run_policy
from studies.tables import difference, figure, over_seeds, table

ABLATIONS = [f"ablations/no_{part}.gin" for part in ("process", "constraints", "grammar")]
_OURS = [*ABLATIONS, "grpo.gin", "rewards/paper.gin", "ablations/dense_only.gin"]
VARIANTS = {"rewards/whole_network.gin": _OURS}


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    test, sampled = HeldOut(dataset, Role.TEST), HeldOut(dataset, Role.TEST, SAMPLED_USERS)
    rows, supervised = [], {}

    def add_row(network: str, label: str, run: Path, stage: str) -> None:
        found = read_json(run.with_suffix(".json"))
        row = [f"`{network}`", label]
        for users, key in ((test, "test"), (sampled, "by_trajectory")):
            scores = over_seeds(users, [found[key][stage]])
            ndcg = scores["ndcg@10"]
            row += [figure(scores["recall@5"].mean())] * (key == "test") + [figure(ndcg.mean())]
            if stage == "sl":
                supervised[key] = ndcg
            row.append(difference(ndcg, supervised[key]) if stage == "grpo" else "")
        measures = found["trajectories"][stage]
        rows.append([*row, figure(measures["well_formed"]), f"{measures['steps']:.1f}"])

    for network, names in VARIANTS.items():
        variants = {
            file: [*(f"--gin_file={x}" for x in dict.fromkeys(["grpo.gin", network, file])), *flags]
            for file in names
        }
        for grammar in (True, False):
            files = [f for f in variants if configured(variants[f]).policy.grammar == grammar]
            start = folder / f"{Path(network).stem}_sl{'' if grammar else '_no_grammar'}"
            if files:
                run_policy(dataset, [*variants[files[0]], "--gin.GRPO_STEPS=0"], start)
                add_row(network, f"supervised, grammar {'on' if grammar else 'off'}", start, "sl")
            for file in files:
                own = folder / f"{Path(network).stem}_{Path(file).stem}"
                run_policy(dataset, variants[file], own, after=start)
                add_row(network, f"`{file}`", own, "grpo")
    gain = "Gain over supervised"
    header = ["Network", "Run", "Recall@5", "NDCG@10", gain]
    return table([*header, "By trajectory", gain, "Well formed", "Steps"], rows)
