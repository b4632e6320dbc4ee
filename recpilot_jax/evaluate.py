"""Re-tests a training run against the baselines, or scores an exported model on your test data."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("evaluate")

import argparse
import json
import sys

from recpilot_jax.cli.command import NOT_PASSED, Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_catalogue_flags, add_log_flags, read_keywords
from recpilot_jax.errors import require
from recpilot_jax.model.recommender import Recommender
from recpilot_jax.model.release_gate import MAX_LOSS, PASSES
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.summary.terminal import make_console, print_results
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import locate


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("evaluate", __doc__)
    add = Flags(parser.add_mutually_exclusive_group(required=True))
    add("--run_dir", "RUN", "a run to test again", type=locate)
    add("--model", "MODEL", "an export, to score on --test", type=locate)
    add = Flags(parser.add_argument_group("a test of your own", "These go with --model."))
    add("--data", "LOG", "the events before the test")
    add("--test", "TABLE", "the later purchases to test on")
    add("--k", "K", "the length of the lists; default: 10", type=int)
    add.switch("--deny_seen", "list no item of the user's past")
    add.switch("--in_session", "the test continues each user's last session")
    add("--now", "TIME", "tell the model when the test begins")
    add("--price_column", "NAME", "the column of prices in --items, for revenue", default="")
    about = f"These go with --model. The exit status is {NOT_PASSED} if --model may be the worse."
    add = Flags(parser.add_argument_group("a comparison with another model", about))
    about = "an export, or any system's lists as a table of user, item and rank"
    add("--against", "MODEL_OR_TABLE", about)
    add("--max_loss", "SHARE", "the share of NDCG that may be lost", type=float, default=MAX_LOSS)
    add("--test_days", "N", "test on the log's last N days; default: as --model did", type=int)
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
    run = load_run(flags.run_dir)
    (progress, _, best), evaluator = run.trained(), Evaluator(run)
    evaluator.rescore(progress, best)
    print_results(make_console(), evaluator.test(progress, best))


def _score_export(flags: argparse.Namespace) -> None:
    has_test = flags.data and (flags.test or flags.against)
    require(has_test, "--model needs --data and --test, or --data and --against.")
    for name, default in (("test_days", None), ("max_loss", MAX_LOSS)):
        require(vars(flags)[name] == default or flags.against, f"--{name} goes with --against.")
    passed_on = "items", "price_column", "deny_seen", "in_session", "now"
    options = {name: getattr(flags, name) for name in passed_on} | read_keywords(flags)
    k = 10 if flags.k is None else flags.k
    model = Recommender(flags.model)
    if not flags.against:
        print(json.dumps(model.evaluate(flags.data, flags.test, k, **options), indent=2))
        return
    options |= {"test_days": flags.test_days, "max_loss": flags.max_loss}
    found = model.compare(flags.against, flags.data, flags.test, k, **options)
    print(json.dumps(found, indent=2))
    if found["verdict"] not in PASSES:
        sys.exit(NOT_PASSED)
