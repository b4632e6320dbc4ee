"""What the commands print about data and results."""

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from recpilot_jax.data.store import Dataset
from recpilot_jax.run.summary.labels import (
    CARRIED_ON,
    METRIC_LABELS,
    choice_sentence,
    method_label,
    paired_sentence,
)
from recpilot_jax.storage.paths import Location

if TYPE_CHECKING:
    from recpilot_jax.kernels.autotune import Verdicts
    from recpilot_jax.kernels.choice import Kernels


def make_console(quiet: bool = False) -> Console:
    """Returns a console that prints text as it is: paths and ids may look like Rich's markup.

    A notebook gets plain lines, which need no widgets and stay in the saved file.
    """
    in_notebook = Console().is_jupyter
    return Console(
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        quiet=quiet,
        force_jupyter=False,
        force_terminal=False if in_notebook else None,
        width=100 if in_notebook else None,
    )


def print_data(console: Console, dataset: Dataset) -> None:
    summary = dataset.summary
    read, dropped, sessions = summary["read"], dict(summary["dropped"]), summary["sessions"]
    rare = dropped.pop("rare_items")
    by_action = ", ".join(f"{count:,} {name}" for name, count in read["actions"].items())
    lines = [
        ("Events", f"{read['events']:,}: {by_action}"),
        (
            "Time",
            f"{summary['first_time'][:16]} to {summary['last_time'][:16]} UTC".replace("T", " ", 2),
        ),
        ("Users", f"{read['users']:,}"),
        ("Items", f"{read['items']:,}, of which {summary['items']:,} are in the vocabulary"),
        (
            "Sessions",
            f"{sum(sessions.values()):,}: {sessions['train']:,} training, "
            f"{sessions['validation']:,} validation, {sessions['test']:,} test, "
            f"{sessions['context']:,} only as history",
        ),
        (
            "Purchases",
            f"{summary['purchases_seen_before']:.0%} are of an item seen in an earlier session",
        ),
    ]
    if rare["items"]:
        lines.append(
            ("Rare items", f"{rare['items']:,} ({rare['events']:,} events): {rare['why']}")
        )
    lines += [
        ("Left out", f"{r['rows']:,} row(s): {r['why']}") for r in dropped.values() if r["rows"]
    ]
    if listed := summary.get("catalogue"):
        notes = [
            f"{n:,} {kind.replace('_', ' ')} left out" for kind, n in listed["dropped"].items() if n
        ]
        notes += [
            f"{n:,} of the log's items not listed" for n in [listed["log_items_not_listed"]] if n
        ]
        lines.append(("Catalogue", ", ".join([f"{listed['items']:,} items", *notes])))
        if listed["log_items_not_listed"] == read["items"]:
            lines.append(("Warning", "The catalogue has none of the log's ids, so it is not used."))
    buying = len(dataset.training_sessions(browsing=False))
    if buying < sessions["test"] and not dataset.config.holdout_days:
        lines.append(
            (
                "Warning",
                f"Only {buying:,} training sessions buy, as the split holds out each user's last "
                "two that do. --gin_file=data/global_time.gin would leave more to learn from.",
            )
        )
    if dataset.made_up:
        console.print("This is the demo shop: all of its data is made up. --data names a real log.")
    for label, text in lines:
        console.print(f"{label:11}{text}")


def print_kernels(console: Console, kernels: "Kernels", verdicts: "Verdicts") -> None:
    for kernel, chosen in kernels.names().items():
        tried = "; ".join(
            f"{name} failed: {fault}" if seconds is None else f"{name} {1000 * seconds:.2f} ms"
            for name, (seconds, fault) in verdicts.get(kernel, {}).items()
        )
        console.print(f"Kernel     {kernel}: {chosen}" + f" ({tried})" * bool(tried))


def print_traces(console: Console, traces: set[Location]) -> None:
    for trace in sorted(traces):
        console.print(f"Profile: {trace}")
    if not traces:
        console.print("There is no profile: it takes a stage with at least two steps left to do.")


def print_results(console: Console, results: dict[str, Any]) -> None:
    if results["test"]:
        _print_test(console, results)
    console.print(choice_sentence(results["best"], results["validation"]))


def _print_test(console: Console, results: dict[str, Any]) -> None:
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
    for pair in results["paired"]:
        console.print(paired_sentence(pair))
    if results["carried_on"]:
        console.print(CARRIED_ON)
