"""Tests a run's best checkpoints beside the baselines, and rewrites its results and summary."""

from collections.abc import Sequence

from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.run.evaluator import Evaluator
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.summary.terminal import make_console, print_results
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import locate


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("evaluate", __doc__)
    parser.add_argument("--run_dir", type=locate, required=True, metavar="RUN")
    keep_compiled_programs()
    run = load_run(parser.parse_args(argv).run_dir)

    (progress, _, best), evaluator = run.trained(), Evaluator(run)
    evaluator.rescore(progress, best)
    print_results(make_console(), evaluator.test(progress, best))


if __name__ == "__main__":
    main()
