"""Shows or deletes what the agent that writes buying guides remembers about a user."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("memory")

from pathlib import Path

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.cli.agent_flags import existing_memory
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.errors import require


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("memory", __doc__)
    parser.add_argument("--memory", type=Path, required=True, metavar="FILE", help="from `report`")
    add = Flags(parser.add_mutually_exclusive_group(required=True))
    add("--show", "USER", "print what is stored about a user, as JSON")
    add("--delete", "USER", "delete what is stored about a user, and their pages")
    add("--expire", "DAYS", "delete all reports older than this", type=float)
    flags = parser.parse_args(argv)
    memory, user = existing_memory(flags.memory), flags.show or flags.delete or ""
    if flags.show is not None:
        print(memory.show(user).model_dump_json(indent=2))
    elif flags.delete is not None:
        print(f"Entries deleted for {printable(user)}: {memory.forget(user):,}.")
    else:
        require(flags.expire >= 0, "--expire must be at least 0.")
        print(f"Reports deleted: {memory.expire_reports(flags.expire):,}.")
