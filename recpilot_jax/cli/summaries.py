"""What the commands print about data and results."""

from typing import Any

from rich.console import Console
from rich.table import Table

from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.labels import METRIC_LABELS, choice_sentence, method_label


def make_console() -> Console:
    """Prints text as it is: paths and ids may hold what Rich would take for markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_data(console: Console, dataset: Dataset) -> None:
    summary = dataset.summary
    read, rare, sessions = summary["read"], summary["dropped"]["rare_items"], summary["sessions"]
    if dataset.made_up:
        console.print("This is the demo shop: all of its data is made up. --data names a real log.")
    console.print(
        f"Read {read['events']:,} events of {read['users']:,} users on {read['items']:,} items."
    )
    if rare["items"]:
        console.print(
            f"The vocabulary has {summary['items']:,} items. The other {rare['items']:,} "
            f"({rare['events']:,} events) have {rare['why']}."
        )
    if empty := summary["dropped"]["empty_rows"]["rows"]:
        console.print(f"Passed over {empty:,} empty rows.")
    if unlisted := summary.get("catalogue", {}).get("vocabulary_items_not_listed"):
        console.print(f"The catalogue lacks {unlisted:,} of the {summary['items']:,} items kept.")
    console.print(
        f"Sessions: {sessions['train']:,} for training, {sessions['validation']:,} for validation "
        f"and {sessions['test']:,} for the test."
    )


def print_results(console: Console, results: dict[str, Any]) -> None:
    made_up = "made-up " if results["made_up_data"] else ""
    console.print(f"\nTest on {results['test_users']:,} {made_up}users, with 95% intervals:")
    table = Table("", *METRIC_LABELS.values(), box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for name, row in results["test"].items():
        spans = results["intervals"][name]
        margins = {m: max(row[m] - low, high - row[m]) for m, (low, high) in spans.items()}
        table.add_row(
            method_label(name), *(f"{row[m]:.3f} ±{margins[m]:.3f}" for m in METRIC_LABELS)
        )
    console.print(table, soft_wrap=False)
    console.print(choice_sentence(results["best"], results["validation"]))
