"""Turns an event log into sessions, a split and an item vocabulary, for `train --data` to read."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("prepare")

import contextlib

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_source_flags, add_text_model_flag, read_options_of
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.data.prepare import prepare
from recpilot_jax.run.summary.terminal import make_console, print_data
from recpilot_jax.run.training.progress_display import PreparingDisplay


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("prepare", __doc__)
    add = Flags(parser)
    add("--data", "LOG", "a file, folder, glob or tfds:NAME", required=True)
    add.path("--out", "DIR", "the folder to write")
    add_text_model_flag(add)
    add_source_flags(parser)
    flags = parse_with_gin_flags(parser, argv)
    config = gin_settings(flags, "sl.gin").config()
    options = read_options_of(flags)
    source = DataInput(flags.data, flags.items or None, options, flags.text_model).source()

    console = make_console()
    with contextlib.closing(PreparingDisplay(console)) as display:
        dataset = prepare(source, flags.out, config.data, display)
    print_data(console, dataset)
    console.print(f"Wrote {flags.out}")
