"""Adds a log's new events to an exported model, and replaces --out unless that is clearly worse."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("update")

import sys

from recpilot_jax.cli.command import NOT_PASSED, Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_catalogue_flags, add_log_flags, read_options_of
from recpilot_jax.errors import require
from recpilot_jax.policy.networks.registry import named_network
from recpilot_jax.updating.daily import LEARNING_RATE, UpdateRequest, run_update
from recpilot_jax.updating.publishing import previous_of, roll_back


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("update", f"{__doc__} The exit status is then {NOT_PASSED}.")
    add = Flags(parser)
    add.path("--model", "MODEL", "yesterday's export", required=False)
    add("--data", "LOG", "the log, with the earlier days too")
    add.path("--out", "MODEL", "the folder to replace, which may be --model")
    add("--learning_rate", "RATE", "of the network", type=float, default=LEARNING_RATE)
    add.switch("--accept_unusual", "learn a day even if it is unlike the days before")
    add("--network", "MODULE.CLASS", "the model's network, if it is your own")
    add.switch("--roll_back", "only put back the model that the last update of --out replaced")
    add_log_flags(parser)
    add_catalogue_flags(parser, bars=True)
    flags = parser.parse_args(argv)

    if flags.roll_back:
        for name in vars(flags).keys() - {"out", "roll_back"}:
            is_default = vars(flags)[name] == parser.get_default(name)
            require(is_default, f"--roll_back takes only --out, and not --{name}.")
        roll_back(flags.out)
        print(f"{flags.out} is now a copy of {previous_of(flags.out)}.")
        return
    require(flags.model and flags.data, "An update needs --model, --data and --out.")
    network = named_network(flags.network) if flags.network else None
    inputs = flags.model, flags.data, flags.out, flags.items, read_options_of(flags)
    request = UpdateRequest(*inputs, flags.learning_rate, flags.accept_unusual, network)
    if not run_update(request, lambda line: print(line, flush=True))["replaced"]:
        sys.exit(NOT_PASSED)
