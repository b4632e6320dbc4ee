"""Every launcher's command line: its own options, then `--`, then the flags of `train`."""

import argparse
import signal
import sys
from collections.abc import Callable

TRAIN = ("-m", "recpilot_jax.train")
SAVED = 143
"""The exit status of `train` when SIGTERM has made it save a checkpoint and stop."""


def make_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        usage="%(prog)s [options] -- TRAIN_FLAGS...", description=description, allow_abbrev=False
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max_restarts",
        type=at_least(0),
        default=3,
        metavar="N",
        help="how often to restart after a failure other than pre-emption; default: 3",
    )
    parser.add_argument("--dry_run", action="store_true", help="print what would be done")


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """Returns the launcher's options, and the flags for `train` exactly as they were given."""
    given = sys.argv[1:]
    end = given.index("--") if "--" in given else len(given)
    options, unknown = parser.parse_known_args(given[:end])
    if unknown:
        parser.error(f"unknown option {unknown[0]}. The flags of train go after --.")
    train_flags = given[end + 1 :]
    for flag in ("--coordinator_address", "--process_count", "--process_index"):
        require(not values_of(flag, train_flags), f"Leave out {flag}: the launcher sets it.")
    return options, train_flags


def values_of(flag: str, train_flags: list[str]) -> list[str]:
    """Returns every value of `flag` in `train_flags`, as `--flag=VALUE` or `--flag VALUE`."""
    return [
        following if word == flag else word.removeprefix(f"{flag}=")
        for word, following in zip(train_flags, [*train_flags[1:], ""], strict=False)
        if word.partition("=")[0] == flag
    ]


def at_least(low: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < low:
            raise argparse.ArgumentTypeError(f"must be at least {low}, not {text}")
        return int(text)

    return number


def require_posix() -> None:
    require(hasattr(signal, "SIGHUP"), "This launcher needs Linux or macOS. On Windows, use WSL.")


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"error: {message}")
