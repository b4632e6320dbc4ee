"""Prints a dataset's summary and a run's results in the terminal."""

from itertools import starmap
from typing import TYPE_CHECKING, Any

from rich.console import Console

from recpilot_jax.data import diagnostics
from recpilot_jax.data.store import Dataset
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.run.summary import decision, labels
from recpilot_jax.storage.paths import Location

if TYPE_CHECKING:
    from recpilot_jax.kernels.autotune import Verdicts
    from recpilot_jax.kernels.choice import Kernels


def make_console(quiet: bool = False) -> Console:
    """Returns a console with Rich's markup off, since paths and ids may look like markup.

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
    context = "more held out, but not tested" if own_split else "used as history but not as targets"
    lines = [
        ("Events", f"{read['events']:,}: {by_action}"),
        ("Time", "none: the log gives only the order" if dataset.format.sequences else times),
        ("Users", f"{read['users']:,}"),
        ("Items", f"{read['items']:,}, of which {summary['items']:,} are in the vocabulary"),
        (
            "Sessions",
            f"{sum(sessions.values()):,}: {sessions['train']:,} training, "
            f"{sessions['validation']:,} validation, {sessions['test']:,} test, "
            f"{sessions['context']:,} {context}",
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
        shares = map("{} ({:.0%} known)".format, features, known)
        lines.append(("Features", ", ".join(shares)))
    if rare["items"]:
        lines.append(("Rare items", "{items:,} ({events:,} events): {why}".format(**rare)))
    for left_out in (own for own in dropped.values() if own["rows"]):
        lines.append(("Left out", "{rows:,} row(s): {why}".format(**left_out)))
    if listed := summary.get("catalogue"):
        counts = listed["dropped"].items()
        notes = [f"{n:,} {kind.replace('_', ' ')} left out" for kind, n in counts if n]
        if unlisted := listed["log_items_not_listed"]:
            barred = ", and so never recommended" if listed.get("bars_unlisted") else ""
            notes.append(f"{unlisted:,} of the log's items not listed{barred}")
        lines.append(("Catalogue", ", ".join([f"{listed['items']:,} items", *notes])))
    if vectors := summary.get("vectors"):
        counted = "{items:,} items have one of width {width:,}, {log_items:,} of them in the log"
        origin = vectors["text_model"] or "the catalogue's embedding column"
        lines.append(("Vectors", f"{counted.format(**vectors)}; from {origin}"))
    lines += [("Warning", sentence) for sentence in diagnostics.described(summary)]
    if dataset.made_up:
        console.print("This is the demo shop: all of its data is made up. --data names a real log.")
    for label, text in lines:
        console.print(f"{label:11}{text}")


def _split(dataset: Dataset) -> str:
    summary, config = dataset.summary, dataset.config
    by_time = config.in_session or config.holdout_days
    rule = "by time" if by_time else "by each user's last purchases"
    if cuts := summary.get("cuts"):
        begins = (f"{part} from {x[:16].replace('T', ' ')}" for part, x in cuts.items())
        rule = f"by time: {', '.join(begins)}"
    if "training_events" in summary:
        share = summary["training_events"] / summary["read"]["events"]
        rule += f". Training has {share:.0%} of the events"
    return rule + ". Lists are made just before a session's first purchase" * dataset.in_session


def print_kernels(console: Console, kernels: "Kernels", verdicts: "Verdicts") -> None:
    has_attention = "attention" in verdicts or kernels.attention != "xla"
    attention = {"attention": kernels.attention} if has_attention else {}
    for kernel, chosen in (kernels.names() | attention).items():
        tried = "; ".join(
            f"{name} failed: {fault}" if seconds is None else f"{name} {1000 * seconds:.2f} ms"
            for name, (seconds, fault) in verdicts.get(kernel, {}).items()
        )
        console.print(f"Kernel     {kernel}: {chosen}" + f" ({tried})" * bool(tried))


def print_times(console: Console, seconds: dict[str, float]) -> None:
    parts = ", ".join(f"{own:,.0f} s {doing}" for doing, own in seconds.items() if own >= 0.5)
    console.print(f"Time: {sum(seconds.values()):,.0f} s" + f", of which {parts}." * bool(parts))


def print_throughput(console: Console, results: dict[str, Any]) -> None:
    """Prints the parameter count and each stage's speed, which an older release's results lack."""
    if not (found := results.get("throughput")):
        return
    parts = [f"{found['parameters']:,} parameters"]
    for stage, name in STAGE_NAMES.items():
        if own := found.get(stage):
            mfu = "MFU unknown" if own["mfu"] is None else f"{own['mfu']:.1%} MFU"
            parts.append(f"{name} {own['tokens_per_second']:,.0f} tokens/s, {mfu}")
    console.print(f"Throughput: {'; '.join(parts)}.")


def print_traces(console: Console, traces: set[Location]) -> None:
    for trace in sorted(traces):
        console.print(f"Profile: {trace}")
    if not traces:
        console.print("There is no profile, which needs a stage with two or more steps left.")


def print_results(console: Console, results: dict[str, Any]) -> None:
    """Prints the verdict and the test metrics, from any release's `results.json`."""
    lines = [*decision.training_sentences(results), decision.export_sentence(results)]
    if results["test"]:
        if leak := decision.leak_sentence(results):
            console.print(f"\n{leak}")
        console.print(f"\n{decision.verdict(results)} {decision.evidence(results)}")
        _print_test(console, results)
        lines[-1:-1] = decision.grpo_sentences(results)
    console.print("\n".join(lines))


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
        if "/" not in method  # Only the page explains the lists by other scorings.
    ]
    print_table(console, labels.headings(results["test"]["sl"]), rows)
    console.print(f"{decision.protocol_sentence(results)}\n")
    _print_subtests(console, results, "new_visitors", "returning_users")
    if others := results.get("beyond_accuracy"):
        tuned = {name: labels.settings_label(own) for name, own in results["baselines"].items()}
        rows = [
            [labels.method_label(name), *starmap(labels.figure, row.items()), tuned.get(name, "")]
            for name, row in others.items()
        ]
        print_table(console, labels.headings(others["sl"], "Chosen on validation"), rows)
        for name, why in results["baselines_left_out"].items():
            console.print(f"{labels.method_label(name)} is left out: {why}.")
        console.print()
    _print_subtests(console, results, "new_items", "before_checkout")
    if rows := labels.reward_rows(results):
        console.print("Rewards on the test, before weighting. Gains have paired 95% intervals.")
        print_table(console, list(labels.REWARD_HEADINGS), rows)
        console.print()


def _print_subtests(console: Console, results: dict[str, Any], *names: str) -> None:
    for name in filter(results.get, names):
        console.print(decision.subtest_sentence(name, found := results[name]))
        if scores := found.get("test"):
            gains = {x: labels.judged_gain_label(pair) for x, pair in found["leads"].items()}
            rows = [
                [labels.method_label(x), *map("{:.4f}".format, row.values()), gains.get(x, "")]
                for x, row in scores.items()
            ]
            print_table(console, labels.headings(scores["sl"], "The export's gain in NDCG"), rows)
        console.print()


def print_comparison(console: Console, rows: list[dict[str, Any]]) -> None:
    """Prints a table that compares several runs' test metrics, from `compare_runs`'s result."""
    first, made_up = rows[0], "made-up " if rows[0]["made_up_data"] else ""
    metrics = [name for name in first if "@" in name and all(name in row for row in rows)]
    ndcg = labels.metric_label(next(name for name in metrics if name.startswith("ndcg")))
    kinds = (
        f"mean of {x['seeds']} seeds" if x.get("seeds", 1) > 1 else labels.method_label(x["method"])
        for x in rows
    )
    names = [f"{row['run']} ({kind})" for row, kind in zip(rows[:-1], kinds, strict=False)]
    names.append(f"best baseline ({labels.method_label(rows[-1]['method'])})")
    gains = ["", *map(labels.judged_gain_label, rows[1:])]
    cells = [
        [name, *(labels.figure(metric, row[metric], 4) for metric in metrics), gain]
        for name, row, gain in zip(names, rows, gains, strict=True)
    ]
    for row in rows:
        if leak := decision.leak_sentence(row):
            console.print(f"{row['run']}: {leak}")
    console.print(f"Test on {first['users']:,} {made_up}users. Gains have paired 95% intervals.")
    print_table(console, labels.headings(metrics, f"Gain in {ndcg} over the first"), cells)


def print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    """Prints aligned columns at their full width, since a figure must never be cut short."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        console.print(" ".join(map(str.ljust, row, (width + 1 for width in widths))).rstrip())
