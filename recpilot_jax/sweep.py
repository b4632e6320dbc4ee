"""Trains GRPO at several weights of one reward, and plots that reward against accuracy."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("sweep")

import math

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.errors import require
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.rewards.ready_rewards import USAGE
from recpilot_jax.run.summary.terminal import make_console, print_table
from recpilot_jax.run.training.progress_display import breaking_silence
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.files import require_replaceable
from recpilot_jax.sweeping.findings import findings
from recpilot_jax.sweeping.page import PAGE, RESULTS, table, write_sweep
from recpilot_jax.sweeping.training import sweep


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("sweep", __doc__)
    add = Flags(parser)
    add.path("--run_dir", "RUN", "past its supervised stage")
    add("--reward", "NAME", f"module.function, or one of {USAGE}", required=True)
    add("--weights", "W", "default: four that suit the reward", type=float, nargs="+")
    add("--steps", "N", "of GRPO, for each weight; default: the run's", type=int)
    add.path("--out", "DIR", f"for {PAGE} and {RESULTS}")
    flags = parser.parse_args(argv)
    weights = list(dict.fromkeys(flags.weights or ()))
    require(all(x and math.isfinite(x) for x in weights), "--weights must be finite, and not 0.")
    require(flags.steps is None or flags.steps > 0, f"--steps must be above 0, not {flags.steps}.")
    require_replaceable(flags.out, {PAGE, RESULTS}, RESULTS, "sweep")

    keep_compiled_programs()
    run, console = load_run(flags.run_dir), make_console()
    with breaking_silence(console, run.stopwatch):
        for results in sweep(run, flags.reward, weights, flags.steps, console):
            write_sweep(flags.out, results)
    made_up = "made-up " * results["made_up_data"]
    console.print(f"\nOn the {results['on']} of {results['users']:,} {made_up}validation users:")
    print_table(console, *table(results))
    console.print("\n".join([*findings(results), f"Page: {flags.out / PAGE}"]))
