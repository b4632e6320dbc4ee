"""Measures the policy's recommendations on real logs, and prints Markdown tables.

Whatever --out already holds is not measured again. Any other flag is a gin flag for the policy.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from peers import sasrec
from studies import (
    ablation,
    against_counting,
    comparison,
    complements,
    hidden_items,
    hyperparameters,
    paper_network,
    paper_table,
    sessions,
    sizes,
    validation_refit,
)
from studies.sets import SETS

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.split import Role
from recpilot_jax.errors import require
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.storage.caches import keep_compiled_programs

STUDIES = {
    "comparison": ["tmall2014", "tmall2014-time", "completejourney", "movielens"],
    "published": ["beauty", "beauty-attributes", "beauty-titles", "sports"],
    "ablation": ["tmall2014"],
    "hidden_items": ["beauty-titles"],
    "refit": ["beauty", "beauty-titles"],
    "hyperparameters": ["tmall2014", "tafeng", "beauty", "diginetica"],
    "sizes": ["large-demo", "diginetica", "completejourney"],
    "paper": ["taobao", "tmall2014", "paper-shop"],
    "paper_network": ["taobao", "tmall2014"],
    "transformers": ["taobao", "tmall2014"],
    "curve": ["paper-shop-64", "paper-shop-8", "paper-shop"],
    "sessions": ["demo", "tmall2014", "taobao", "completejourney"],
    "objectives": ["tmall2014"],
    "complements": ["completejourney", "online-retail"],
    "counting": [
        *("tmall2014", "tmall2014-time", "merch-store", "tafeng", "diginetica", "beauty"),
        *("beauty-titles", "taobao", "online-retail", "completejourney", "sports"),
    ],
}
"""The studies, each with the data sets that it runs on by default."""


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("study", nargs="?", choices=STUDIES, default="comparison")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the logs")
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[0, 1, 2], help="for the first two studies"
    )
    parser.add_argument(
        "--methods", nargs="*", choices=comparison.METHODS, default=comparison.METHODS
    )
    parser.add_argument("--sizes", nargs="+", choices=sizes.SIZES, default=sizes.SIZES[:2])
    parser.add_argument("--rows", nargs="+", choices=paper_table.ROWS, default=paper_table.ROWS)
    about = "sample sessions for the validation users, and not the test's"
    parser.add_argument("--validation", action="store_true", help=about)
    flags, gin_flags = parser.parse_known_args(argv)
    require(
        flags.study != "comparison" or "sasrec" not in flags.methods or sasrec.PYTHON.exists(),
        "SASRec is not installed. Run `make quality-peers`, or leave it out of --methods.",
    )
    require(
        flags.study != "paper"
        or not {*flags.rows} & {*paper_table.IN_RECTOOLS}
        or sasrec.PYTHON.exists(),
        "RecTools is not installed. Run `make quality-peers`, or leave its models out of --rows.",
    )
    use_one_heap()
    keep_compiled_programs()
    names = flags.sets or STUDIES[flags.study]
    datasets = {name: SETS[name].prepared(flags.data, flags.out / name / "data") for name in names}
    for_paper = {name: [*SETS[name].paper_flags, *gin_flags] for name in names}
    if flags.study == "curve":
        shops = [(datasets[name], flags.out / name, for_paper[name]) for name in names]
        print(paper_network.learning_curve(shops, flags.out / "learning_curve.png"))
        return
    for name, dataset in datasets.items():
        folder, own = flags.out / name, [*SETS[name].flags, *gin_flags]
        if flags.study == "comparison":
            comparison.measure(dataset, folder, flags.methods, flags.seeds, gin_flags)
            text = comparison.report(dataset, folder)
        elif flags.study == "published":
            comparison.measure(dataset, folder, ["policy"], flags.seeds, own)
            text = comparison.beside_published(dataset, folder, SETS[name].published)
        elif flags.study == "counting":
            text = against_counting.run(dataset, folder / flags.study, own)
        elif flags.study == "complements":
            text = complements.run(dataset)
        elif flags.study == "refit":
            text = validation_refit.run(dataset, folder / flags.study, own)
        elif flags.study == "hyperparameters":
            text = hyperparameters.run(dataset, folder / flags.study, own)
        elif flags.study == "sizes":
            text = sizes.run(dataset, folder / flags.study, own, flags.sizes)
        elif flags.study == "paper":
            text = paper_table.run(dataset, folder, for_paper[name], flags.rows)
        elif flags.study == "paper_network":
            text = paper_network.run(dataset, folder, for_paper[name])
        elif flags.study == "transformers":
            text = paper_network.beside_transformers(dataset, folder, gin_flags)
        elif flags.study in ("sessions", "objectives"):
            variants = sessions.DEFAULT if flags.study == "sessions" else sessions.OBJECTIVES
            role = Role.VALIDATION if flags.validation else Role.TEST
            text = sessions.run(dataset, folder, gin_flags, variants, role)
        elif flags.study == "ablation":
            text = ablation.run(dataset, folder / flags.study, gin_flags)
        else:
            require(SETS[name].catalogue is not None, f"{name} has no catalogue.")
            text = hidden_items.run(dataset, folder / flags.study, own)
        print(f"\n### {SETS[name].title}\n\n{text}\n", flush=True)
    if flags.study == "sizes":
        folders = {SETS[name].title: flags.out / name / flags.study for name in names}
        sizes.draw(folders, flags.sizes, flags.out / "sizes.png")


if __name__ == "__main__":
    main()
