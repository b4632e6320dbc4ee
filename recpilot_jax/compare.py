"""Compares training runs' test metrics, by per-user paired differences from the first run."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("compare")

import json

from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.evaluation.comparing import compare_runs
from recpilot_jax.run.summary.terminal import make_console, print_comparison
from recpilot_jax.storage.paths import locate


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("compare", __doc__)
    parser.add_argument("runs", nargs="+", type=locate, metavar="RUN", help="a run folder")
    parser.add_argument("--k", type=int, help="cutoff; default: the first run's EvaluationConfig.k")
    about = "average the runs that differ only in SEED, and widen the intervals by their spread"
    parser.add_argument("--pool", action="store_true", help=about)
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    flags = parser.parse_args(argv)

    rows = compare_runs(flags.runs, flags.k, flags.pool)
    if flags.json:
        print(json.dumps(rows, indent=2))
    else:
        print_comparison(make_console(), rows)
