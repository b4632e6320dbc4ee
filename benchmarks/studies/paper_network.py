"""Why the paper's network learns so little: its start, its width, the log's size, or a fault."""

from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from studies import copying
from studies.paper_table import PAPER, USERS, baseline_lists, supervised_lists
from studies.policy import test_lists, trained
from studies.tables import figure, table

T5_START = "--gin.Hyperparameters.copy_scale=0.0"
SHORT_RUN = "--gin.GRPO_STEPS=0", "--gin.SL_STEPS=600", "--gin.SupervisedConfig.validate_every=600"


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    """Returns test NDCG@10 by the initial weights, and beside the limits of `copying`."""
    test = HeldOut(dataset, Role.TEST, USERS)
    lists = {
        "T5's start": test_lists(
            dataset, [*PAPER, *flags, T5_START, SHORT_RUN[0]], folder / "t5_start", test
        ),
        "Our start": supervised_lists(dataset, folder, flags, test),
    }
    cells = [figure(test.score(own)["ndcg@10"].mean()) for own in lists.values()]
    widths = (f"Copying at width {x}" if x else "A pointer" for x in copying.WIDTHS)
    return table([*lists, *widths], [[*cells, *copying.row(dataset, test)]])


def beside_transformers(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    """Trains our T5 and transformers' from one start, on the same batches, with no dropout."""
    from implementations.torch_training import trained_alike

    from recpilot_jax.run.setup.initial_weights import InitialWeights
    from recpilot_jax.run.training.feeding import loader_for
    from recpilot_jax.run.training.metric_log import read_metrics

    exact = "--gin.PolicyConfig.dropout=0.0", "--gin.PolicyConfig.dtype='float32'", T5_START
    settings = [*PAPER, *SHORT_RUN, *exact, *flags]
    run, evaluator, trainer = trained(dataset, settings, folder / "beside_transformers")
    batches = loader_for(run, "sl").batches(0, 1, np.arange(run.config.sl.histories))
    start = traverse_util.unflatten_dict(InitialWeights.read(run.folder).weights, sep="/")
    theirs, weights = trained_alike(run.spec, run.config.sl, start, batches)
    ours = [row["loss"] for row in read_metrics(run.folder) if "loss" in row]
    like_ours = jax.tree.map(
        lambda x, own: jax.device_put(x, own.sharding), weights, trainer.best["sl"]
    )
    rows = [
        [
            name,
            *(f"{x.mean():.4f}" for x in np.array_split(losses, 3)),
            f"{evaluator.validate(params)['ndcg@10']:.4f}",
        ]
        for name, losses, params in (
            ("Ours", ours, trainer.best["sl"]),
            ("transformers", theirs, like_ours),
        )
    ]
    return table(["T5", "Loss, first third", "Second", "Last", "Validation NDCG@10"], rows)


def learning_curve(shops: list[tuple[Dataset, Path, list[str]]], path: Path) -> str:
    """Plots test NDCG@10 against the number of training examples, over several shops."""
    from matplotlib.figure import Figure

    labels, rows = ("The paper's network", "counting", "recent", "popularity"), []
    for dataset, folder, flags in shops:
        test = HeldOut(dataset, Role.TEST, USERS)
        lists = [supervised_lists(dataset, folder, flags, test)]
        lists += [baseline_lists(dataset, name, folder, test) for name in labels[1:]]
        scores = (test.score(own)["ndcg@10"].mean() for own in lists)
        rows.append([len(dataset.training_sessions(browsing=False)), *scores])
    drawing = Figure((6, 3.5), layout="constrained")
    panel, (examples, *curves) = drawing.subplots(), np.transpose(rows)
    for label, curve in zip(labels, curves, strict=True):
        panel.semilogx(examples, curve, marker="o", label=label)
    panel.set(xlabel="Training sessions with a purchase", ylabel="Test NDCG@10", ylim=0)
    panel.set_title("Made-up shops of 440 items")
    panel.grid(alpha=0.3)
    drawing.legend(loc="outside right center")
    drawing.savefig(path, dpi=100)
    return table(["Examples", *labels], [[f"{n:,}", *map(figure, own)] for n, *own in rows])
