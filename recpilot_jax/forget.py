"""Erases a user from histories, memory, reports, records, shown logs, prepared data and runs."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("forget")

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.forgetting.erasure import Erasure


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("forget", __doc__)
    Flags(parser)("--user", "ID", "the user's id", required=True)
    about = (
        "a file, a folder to search, or a redis:// address. An exported model gets a keyed hash "
        "of the id, so that its updates leave the user out"
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help=about)
    flags = parser.parse_args(argv)
    Erasure(flags.user, flags.paths).run(lambda line: print(line, flush=True))
