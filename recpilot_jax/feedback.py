"""Records what a shopper bought or viewed, so that their later reports reflect it."""

if __name__ == "__main__":  # A signal may come during the imports below.
    from recpilot_jax.process.signals import exit_on_signals

    exit_on_signals()

import asyncio
from collections.abc import Sequence
from pathlib import Path

import pydantic

from recpilot_jax.cli.agent_flags import (
    add_attribute_flags,
    add_language_flags,
    catalogue_of,
    existing_memory,
)
from recpilot_jax.cli.command import errors_as_messages, make_parser
from recpilot_jax.cli.llm_flags import add_llm_flags, llm_of
from recpilot_jax.errors import RecPilotError, first_fault
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.evolution import Feedback, learn, subject
from recpilot_jax.reports.language import Language


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("feedback", __doc__)
    add = parser.add_argument
    add("--memory", type=Path, required=True, metavar="FILE", help="the memory file of `report`")
    add("--user", metavar="ID", help="the shopper; needed unless --report is given")
    add("--report", metavar="ID", help="the report that the shopper saw; default: their newest")
    add("--bought", nargs="+", action="extend", default=[], metavar="ITEM", help="item ids")
    add("--viewed", nargs="+", action="extend", default=[], metavar="ITEM", help="item ids")
    add("--id", help="an order's or a session's id, so that repeated feedback counts once")
    add_attribute_flags(parser)
    add_language_flags(parser)
    add_llm_flags(parser)
    flags = parser.parse_args(argv)
    try:
        feedback = Feedback(**{name: getattr(flags, name) for name in Feedback.model_fields})
    except pydantic.ValidationError as error:
        raise RecPilotError(f"--{first_fault(error.errors())}") from None
    memory = existing_memory(flags.memory)
    _, report = subject(memory, feedback)
    code, currency = (report.language, report.currency) if report else (None, None)
    language = Language(flags.language or code, flags.currency or currency)
    agent = Agent(catalogue_of(flags), memory, llm_of(flags, memory.cache), language=language)
    print(asyncio.run(learn(agent, feedback)).model_dump_json(indent=2))


if __name__ == "__main__":
    main()
