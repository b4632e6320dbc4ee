"""GRPO's sessions, against the supervised policy's as they are and at a lower temperature."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.trajectories import hit_rates, real_measures, simulated_measures
from recpilot_jax.run.results.ranker import PolicyRanker
from recpilot_jax.run.training.selection import chosen_stage
from studies.policy import cached, trained
from studies.tables import difference, figure, table

USERS, TEMPERATURES = 1000, (0.8, 0.6, 0.45, 0.3, 0.15)
DEFAULT = {"grpo": ()}
OBJECTIVES = DEFAULT | {
    name: (f"--gin_file=algorithms/{name}.gin",)
    for name in ("trajectory", "dr_grpo", "dapo", "gspo")
}
Sampled = dict[str, np.ndarray]
"""Each user's `hits`, and the mean `distinct_endings`, `steps` and `temperature`."""


def run(
    dataset: Dataset,
    folder: Path,
    flags: list[str],
    variants: Mapping[str, tuple[str, ...]],
    role: Role,
) -> str:
    """Trains GRPO's `variants` from one supervised run, and samples each one's export."""
    users, start = HeldOut(dataset, role, USERS), folder / "supervised"

    def sampled(own: list[str], run_folder: Path, temperature: float = 1.0) -> Sampled:
        def measure() -> dict[str, Any]:
            after = None if run_folder == start else start
            run, evaluator, trainer = trained(dataset, own, run_folder, after=after)
            config = dataclasses.replace(run.config.ranking, temperature=temperature)
            examples = Examples(dataset, run.config.policy, users.sessions)
            ranker = PolicyRanker(run.spec, config, examples, run.mesh, 0, every_scoring=False)
            ranker.counts, stage = evaluator.ranker.counts, chosen_stage(run, trainer.progress)
            tokens = ranker.explore(trainer.best[stage], users.sessions)["tokens"]
            found = simulated_measures(users, run.spec.grammar, tokens)
            found |= {"real_steps": real_measures(users, run.spec.grammar)["steps"]}
            hits = hit_rates(users, tokens).tolist()
            return found | {"hits": hits, "temperature": temperature}

        path = folder / f"{run_folder.name}-{role.name.lower()}-{temperature}.json"
        return {name: np.array(x) for name, x in cached(path, own, measure).items()}

    def supervised(temperature: float) -> Sampled:
        return sampled(["--gin_file=sl.gin"], start, temperature)

    def with_variety(wanted: np.ndarray) -> Sampled:
        """Interpolates between the two temperatures whose variety is nearest on either side."""
        warmer = supervised(1.0)
        for cooler in map(supervised, TEMPERATURES):
            high, low = warmer["distinct_endings"], cooler["distinct_endings"]
            if low <= wanted:
                share = np.clip((high - wanted) / (high - low), 0, 1)
                return {x: (1 - share) * warmer[x] + share * cooler[x] for x in warmer}
            warmer = cooler
        return warmer

    before = supervised(1.0)
    rows = [["Supervised", *_cells(before), "", "", "", ""]]
    for name, own in variants.items():
        after = sampled(["--gin_file=grpo.gin", *own, *flags], folder / name)
        cooled = with_variety(after["distinct_endings"])
        gains = (difference(after["hits"], other["hits"]) for other in (before, cooled))
        about = f"{cooled['temperature']:.2f}", ", ".join(_cells(cooled))
        rows.append([f"`{name}`", *_cells(after), *gains, *about])
    header = ["Policy", "Hits", "Distinct endings", "Length", "Gain over supervised"]
    header += ["Gain at the same variety", "Its temperature", "Its figures"]
    about = f"{len(users.sessions):,} users, whose sessions have {before['real_steps']:.1f} steps."
    return f"{about}\n\n{table(header, rows)}"


def _cells(found: Sampled) -> list[str]:
    return [
        figure(found["hits"].mean()),
        figure(found["distinct_endings"]),
        f"{found['steps']:.1f}",
    ]
