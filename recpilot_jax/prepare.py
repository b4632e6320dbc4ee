"""Turns an event log into prepared data, which `train --data` takes in place of the log."""

from collections.abc import Sequence
from pathlib import Path

from recpilot_jax.cli.command import add_source_flags, errors_as_messages, make_parser
from recpilot_jax.cli.gin_flags import configure, parse_with_gin_flags
from recpilot_jax.cli.summaries import make_console, print_data
from recpilot_jax.data.prepare import Source, prepare


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("prepare", __doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="LOG")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_source_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    config, _ = configure(flags, "sl.gin")

    source = Source(flags.data, flags.format or "default", flags.items)
    console = make_console()
    print_data(console, prepare(source, flags.out, config.data))
    console.print(f"Wrote {flags.out}")


if __name__ == "__main__":
    main()
