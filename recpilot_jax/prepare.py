"""Turns an event log into prepared data, which `train --data` takes in place of the log."""

if __name__ == "__main__":  # A signal may come during the imports below.
    from recpilot_jax.process.signals import exit_on_signals

    exit_on_signals()

import contextlib
from collections.abc import Sequence

from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_source_flags, input_of
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.data.prepare import prepare
from recpilot_jax.run.summary.terminal import make_console, print_data
from recpilot_jax.run.training.progress_display import PreparingDisplay
from recpilot_jax.storage.paths import locate


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("prepare", __doc__)
    parser.add_argument(
        "--data", required=True, metavar="LOG", help="a file, folder, glob or tfds:NAME"
    )
    parser.add_argument("--out", type=locate, required=True, metavar="DIR")
    add_source_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    config = gin_settings(flags, "sl.gin").config()

    console = make_console()
    with contextlib.closing(PreparingDisplay(console)) as display:
        dataset = prepare(input_of(flags).source(), flags.out, config.data, display)
    print_data(console, dataset)
    console.print(f"Wrote {flags.out}")


if __name__ == "__main__":
    main()
