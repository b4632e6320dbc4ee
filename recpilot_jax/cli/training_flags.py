"""The flags that `train` and `tune` share: the data, and the experiment trackers."""

import argparse

from recpilot_jax.cli.command import Flags
from recpilot_jax.cli.data_flags import add_source_flags, add_text_model_flag, read_options_of
from recpilot_jax.data.inputs import DataInput
from recpilot_jax.errors import require
from recpilot_jax.run.tracking.clients import CLIENTS


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    add = Flags(parser)
    add("--data", "LOG_OR_DIR", "a log or prepared data; default: a made-up demo shop")
    about = f"send settings, metrics and results to {' or '.join(CLIENTS)}; can repeat"
    add("--track", "TRACKER", about, action="append")
    add_text_model_flag(add)
    add_source_flags(parser)


def data_of(flags: argparse.Namespace) -> DataInput | None:
    """Returns the data that the flags name, or None for the demo shop."""
    options = read_options_of(flags)
    if flags.data is not None:
        return DataInput(flags.data, flags.items or None, options, flags.text_model)
    described = flags.format or flags.items or flags.text_model or options.overrides
    require(not described, "The flags that describe a log or a catalogue need --data.")
    return None
