"""What the commands print about data and results."""

from itertools import starmap
from typing import TYPE_CHECKING, Any

from rich.console import Console

from recpilot_jax.data import diagnostics
from recpilot_jax.data.store import Dataset
from recpilot_jax.run.summary import decision, labels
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
    )


def print_data(console: Console, dataset: Dataset) -> None:
    summary = dataset.summary
    read, dropped, sessions = summary["read"], dict(summary["dropped"]), summary["sessions"]
    rare, own_split = dropped.pop("rare_items"), summary.get("split_rows")
    by_action = ", ".join(f"{count:,} {name}" for name, count in read["actions"].items())
    times = f"{summary['first_time'][:16]} to {summary['last_time'][:16]} UTC".replace("T", " ", 2)
    lines = [
        ("Events", f"{read['events']:,}: {by_action}"),
        ("Time", "none: the log gives only the order" if dataset.format.sequences else times),
        ("Users", f"{read['users']:,}"),
        ("Items", f"{read['items']:,}, of which {summary['items']:,} are in the vocabulary"),
        (
            "Sessions",
            f"{sum(sessions.values()):,}: {sessions['train']:,} training, "
            f"{sessions['validation']:,} validation, {sessions['test']:,} test, "
            f"{sessions['context']:,} {'further held out' if own_split else 'only as history'}",
        ),
        (
            "Purchases",
            f"{summary['purchases_seen_before']:.0%} are of an item seen in an earlier session",
        ),
    ]
    if own_split:
        rows = ", ".join(f"{count:,} {part}" for part, count in own_split.items())
        if not own_split["validation"]:
            rows += ". Each user's last training session with a purchase serves for validation"
        lines.append(("Split", f"by the column {dataset.format.split}: {rows}"))
    elif dataset.config.holds_out:
        lines.append(("Split", _split(dataset)))
    if features := dataset.format.features:
        known = (dataset.clickstream.features > 0).mean(0)
        shares = (
            f"{name} ({share:.0%} known)" for name, share in zip(features, known, strict=True)
        )
        lines.append(("Features", ", ".join(shares)))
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
        if unlisted := listed["log_items_not_listed"]:
            barred = ", and so barred from lists" if listed.get("bars_unlisted") else ""
            notes.append(f"{unlisted:,} of the log's items not listed{barred}")
        lines.append(("Catalogue", ", ".join([f"{listed['items']:,} items", *notes])))
    lines += [("Warning", sentence) for sentence in diagnostics.described(summary)]
    if dataset.made_up:
        console.print("This is the demo shop: all of its data is made up. --data names a real log.")
    for label, text in lines:
        console.print(f"{label:11}{text}")


def _split(dataset: Dataset) -> str:
    summary, config = dataset.summary, dataset.config
    rule = (
        "by time" if config.in_session or config.holdout_days else "by each user's last purchases"
    )
    if cuts := summary.get("cuts"):
        begins = (f"{part} from {x[:16].replace('T', ' ')}" for part, x in cuts.items())
        rule = f"by time: {', '.join(begins)}"
    if "training_events" in summary:
        share = summary["training_events"] / summary["read"]["events"]
        rule += f". Training has {share:.0%} of the events"
    return rule + ". Sessions are asked about just before their first purchase" * dataset.in_session


def print_kernels(console: Console, kernels: "Kernels", verdicts: "Verdicts") -> None:
    for kernel, chosen in kernels.names().items():
        tried = "; ".join(
            f"{name} failed: {fault}" if seconds is None else f"{name} {1000 * seconds:.2f} ms"
            for name, (seconds, fault) in verdicts.get(kernel, {}).items()
        )
        console.print(f"Kernel     {kernel}: {chosen}" + f" ({tried})" * bool(tried))


def print_times(console: Console, seconds: dict[str, float]) -> None:
    parts = ", ".join(f"{own:,.0f} s {doing}" for doing, own in seconds.items() if own >= 0.5)
    console.print(f"Time: {sum(seconds.values()):,.0f} s" + f", of which {parts}." * bool(parts))


def print_traces(console: Console, traces: set[Location]) -> None:
    for trace in sorted(traces):
        console.print(f"Profile: {trace}")
    if not traces:
        console.print("There is no profile: it takes a stage with at least two steps left to do.")


def print_results(console: Console, results: dict[str, Any]) -> None:
    """Prints the test's tables and then the decision. It takes the results of any release."""
    lines = decision.training_sentences(results)
    lines.append(decision.export_sentence(results))
    if results["test"]:
        if leak := decision.leak_sentence(results):
            console.print(f"\n{leak}")
        _print_test(console, results)
        lines[-1:-1] = decision.grpo_sentences(results)
        lines.append(f"{decision.verdict(results)} {decision.evidence(results)}")
    for line in filter(None, lines):
        console.print(line)


def _print_test(console: Console, results: dict[str, Any]) -> None:
    made_up = "made-up " if results["made_up_data"] else ""
    console.print(f"\nTest on {results['test_users']:,} {made_up}users, with 95% intervals:")
    spans = results["intervals"]
    places = labels.interval_decimals(spans)

    def cell(method: str, metric: str) -> str:
        mean, (low, high) = results["test"][method][metric], spans[method][metric]
        return f"{mean:.{places}f} ±{max(mean - low, high - mean):.{places}f}"

    rows = [
        [labels.method_label(method), *(cell(method, metric) for metric in row)]
        for method, row in results["test"].items()
    ]
    print_table(console, ["", *map(labels.metric_label, results["test"]["sl"])], rows)
    console.print(f"{decision.protocol_sentence(results)}\n")
    for name in filter(results.get, ("new_visitors", "returning_users")):
        sentence = decision.visitors_sentence(results[name], name == "new_visitors")
        _print_side_test(console, results[name], sentence)
    if others := results.get("beyond_accuracy"):
        tuned = {name: labels.settings_label(own) for name, own in results["baselines"].items()}
        rows = [
            [labels.method_label(name), *starmap(labels.figure, row.items()), tuned.get(name, "")]
            for name, row in others.items()
        ]
        headings = ["", *map(labels.metric_label, others["sl"]), "Chosen on validation"]
        print_table(console, headings, rows)
        for name, why in results["baselines_left_out"].items():
            console.print(f"{labels.method_label(name)} is left out: {why}.")
        console.print()
    if new := results.get("new_items"):
        _print_side_test(console, new, decision.new_items_sentence(new))
    if live := results.get("before_checkout"):
        _print_side_test(console, live, decision.before_checkout_sentence(live))
    if rows := labels.reward_rows(results):
        console.print("Rewards on the test, before weighting. Gains have paired 95% intervals.")
        print_table(console, list(labels.REWARD_HEADINGS), rows)
        console.print()


def _print_side_test(console: Console, found: dict[str, Any], sentence: str) -> None:
    console.print(sentence)
    if "test" in found:
        gains = {name: labels.judged_gain_label(pair) for name, pair in found["leads"].items()}
        rows = [
            [labels.method_label(name), *(f"{x:.4f}" for x in row.values()), gains.get(name, "")]
            for name, row in found["test"].items()
        ]
        headings = ["", *map(labels.metric_label, found["test"]["sl"]), "The export's gain in NDCG"]
        print_table(console, headings, rows)
    console.print()


def print_comparison(console: Console, rows: list[dict[str, Any]]) -> None:
    """Prints what `compare_runs` returned."""
    first, made_up = rows[0], "made-up " if rows[0]["made_up_data"] else ""
    metrics = [name for name in first if "@" in name and all(name in row for row in rows)]
    ndcg = labels.metric_label(next(name for name in metrics if name.startswith("ndcg")))
    names = [f"{row['run']} ({labels.method_label(row['method'])})" for row in rows[:-1]]
    names.append(f"best baseline ({labels.method_label(rows[-1]['method'])})")

    def gain(row: dict[str, Any]) -> str:
        return "" if row is first else labels.judged_gain_label(row)

    cells = [
        [name, *(labels.figure(metric, row[metric], 4) for metric in metrics), gain(row)]
        for name, row in zip(names, rows, strict=True)
    ]
    for row in rows:
        if leak := decision.leak_sentence(row):
            console.print(f"{row['run']}: {leak}")
    console.print(f"Test on {first['users']:,} {made_up}users. Gains have paired 95% intervals.")
    headings = ["", *map(labels.metric_label, metrics), f"Gain in {ndcg} over the first"]
    print_table(console, headings, cells)


def print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    """Prints aligned columns at their full width, since a figure must never be cut short."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        console.print(" ".join(map(str.ljust, row, (width + 1 for width in widths))).rstrip())
