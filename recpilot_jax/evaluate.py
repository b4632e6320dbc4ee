"""Re-tests a run against the baselines, or scores an exported model on a test of your own."""

if __name__ == "__main__":  # A signal may come during the imports below.
    from recpilot_jax.process.signals import exit_on_signals

    exit_on_signals()

import argparse
import json
import sys
from collections.abc import Sequence

from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_catalogue_flags, add_log_flags, read_keywords
from recpilot_jax.errors import require
from recpilot_jax.model.recommender import Recommender
from recpilot_jax.model.release_gate import MAX_LOSS, PASSES
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.summary.terminal import make_console, print_results
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import Location, locate

NOT_PASSED = 3


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("evaluate", __doc__)
    tested = parser.add_mutually_exclusive_group(required=True)
    tested.add_argument("--run_dir", type=locate, metavar="RUN", help="a run to test again")
    tested.add_argument("--model", type=locate, help="an export, to score on --test")
    own = parser.add_argument_group("a test of your own", "These go with --model.")
    own.add_argument("--data", metavar="LOG", help="the events before the test")
    own.add_argument("--test", metavar="TABLE", help="the later purchases to test on")
    own.add_argument(
        "--against",
        type=locate,
        metavar="MODEL",
        help=f"an export to compare with; exits with {NOT_PASSED} if --model may be worse",
    )
    own.add_argument(
        "--max_loss",
        type=float,
        default=MAX_LOSS,
        metavar="SHARE",
        help="with --against, the share of NDCG that --model may lose; default: %(default)s",
    )
    own.add_argument(
        "--test_days",
        type=int,
        metavar="N",
        help="with --against, test on the log's last N days; default: as in --model's own test",
    )
    own.add_argument("--k", type=int, help="the length of the lists; default: 10")
    own.add_argument("--deny_seen", action="store_true", help="list no item of the user's past")
    own.add_argument(
        "--in_session", action="store_true", help="the test continues each user's last session"
    )
    own.add_argument("--now", metavar="TIME", help="tell the model when the test begins")
    own.add_argument(
        "--price_column",
        default="",
        metavar="NAME",
        help="the column of prices in --items, for revenue",
    )
    add_log_flags(parser)
    add_catalogue_flags(parser)
    flags = parser.parse_args(argv)

    keep_compiled_programs()
    if flags.model:
        _score_export(flags)
        return
    for name, value in vars(flags).items():
        require(
            name == "run_dir" or value == parser.get_default(name),
            f"--{name} goes with --model. A run is tested on its own data; to change how, repeat "
            "its `train` command with settings such as --gin.EvaluationConfig.k=20.",
        )
    _test_run(flags.run_dir)


def _test_run(folder: Location) -> None:
    run = load_run(folder)
    (progress, _, best), evaluator = run.trained(), Evaluator(run)
    evaluator.rescore(progress, best)
    print_results(make_console(), evaluator.test(progress, best))


def _score_export(flags: argparse.Namespace) -> None:
    require(
        bool(flags.data and (flags.test or flags.against)),
        "--model needs --data and --test, or --data and --against.",
    )
    for name, default in (("test_days", None), ("max_loss", MAX_LOSS)):
        require(
            vars(flags)[name] == default or bool(flags.against), f"--{name} goes with --against."
        )
    passed_on = "items", "price_column", "deny_seen", "in_session", "now"
    options = {name: getattr(flags, name) for name in passed_on} | read_keywords(flags)
    k = 10 if flags.k is None else flags.k
    model = Recommender(flags.model)
    if not flags.against:
        print(json.dumps(model.evaluate(flags.data, flags.test, k, **options), indent=2))
        return
    other, options["test_days"] = Recommender(flags.against), flags.test_days
    found = model.compare(other, flags.data, flags.test, k, max_loss=flags.max_loss, **options)
    print(json.dumps(found, indent=2))
    if found["verdict"] not in PASSES:
        sys.exit(NOT_PASSED)


if __name__ == "__main__":
    main()
