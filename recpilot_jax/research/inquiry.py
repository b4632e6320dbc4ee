"""The operations of the research agent's thought-action-observation loop, which planners call."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.errors import RecPilotError
from recpilot_jax.llm.client import conversation
from recpilot_jax.llm.config import CapReached, InvalidReply, LlmError, Unreachable
from recpilot_jax.llm.schemas import list_of, reply_model
from recpilot_jax.research import prompts, summaries
from recpilot_jax.research.budget import BudgetedLlm, BudgetSpent, size_of_call
from recpilot_jax.research.shop import Tables
from recpilot_jax.research.tools import Tool
from recpilot_jax.research.tree import FINISH, ResearchStep, Tree

TOKENS_A_STEP, TOKENS_A_VERDICT = 160, 20
MOST_REPEATS = 2
"""The agent stops searching once this many of its steps have repeated an earlier one."""
OBSERVATIONS_IN_A_CONTEXT = 6
"""One tool result may fill the LLM's context window divided by this number."""


class Action(NamedTuple):
    """A tool call that the LLM proposes. If `tool` is None, `thought` says why its reply failed."""

    thought: str
    tool: str | None = None
    input: str = ""


class Inquiry:
    """The state of researching one question: the prompt, the tools, the steps and the reply."""

    def __init__(
        self,
        asked: Mapping[str, Any],
        tables: Tables,
        tools: Mapping[str, Tool],
        llm: BudgetedLlm,
        watch: Callable[[ResearchStep], None],
        in_prose: bool,
    ) -> None:
        self._asked, self._tools, self.llm, self._budget = asked, tools, llm, llm.budget
        self._system = prompts.system(tables, tools)
        self._examples = prompts.examples(tables, tools, in_prose)
        self._watch, self.tree = watch, Tree()
        self._repeats, self._is_enough = set[int](), dict[int, bool]()
        self._start, self.seconds, self.usage = time.monotonic(), 0.0, llm.account.usage
        self.sees_every_branch = False
        self.reply: dict[str, Any] | None = None
        self.answering: ResearchStep | None = None
        """The step whose one-sentence tool result the LLM chose as the answer, if it chose one."""
        self.partial: str | None = None
        """Why the research was cut short, such as a spent budget, or None if it was not."""
        self.failure: str | None = None
        """The error message, if the LLM failed."""
        self.assumed: list[str] = []
        """A note for each yes-or-no or multiple-choice call that fell back to its default."""

    @property
    def seen(self) -> list[ResearchStep]:
        """The agent's steps that the LLM's prompt shows: the current branch, or every branch."""
        return self.tree.steps if self.sees_every_branch else self.tree.path()

    async def within(self, share: float, work: Awaitable[None]) -> bool:
        """Runs `work` until a share of the time budget is gone, and records why it stopped early.

        Returns False if the LLM's server is unreachable.
        """
        seconds = self._budget.seconds
        try:
            async with asyncio.timeout(self._start + share * seconds - time.monotonic()):
                await work
        except TimeoutError:
            self.partial = self.partial or f"the budget of {seconds:g} s was spent"
        except BudgetSpent as spent:
            self.partial = self.partial or str(spent)
        except LlmError as error:
            self.partial, self.failure = self.partial or "the LLM failed", str(error)
            return not isinstance(error, Unreachable)
        finally:
            self.seconds = time.monotonic() - self._start
        return True

    async def propose(self, count: int = 1, now: str = prompts.STEP) -> list[Action]:
        """Asks the LLM, by the instruction `now`, for up to `count` alternative next tool calls.

        It may propose to finish only after it has used a tool.
        """
        count = min(count, self._steps_left())
        if await self._has_enough():
            return [Action("", FINISH)]
        tools = (*self._open_tools(), *[FINISH] * bool(self.tree.steps))
        fields = {"thought": str, "tool": Literal[tools], "input": str}
        try:
            if count == 1:
                return [Action(**await self.ask("step", now, fields, TOKENS_A_STEP))]
            several = {"steps": list_of(reply_model("step", fields), count, least=count)}
            now = prompts.STEPS.format(count=count)
            reply = await self.ask("steps", now, several, TOKENS_A_STEP * count)
        except InvalidReply as error:
            return [Action(str(error))]
        return list({(m["tool"], m["input"]): Action(**m) for m in reply["steps"]}.values())

    async def act(self, after: int, action: Action) -> ResearchStep:
        """Runs a tool call, and records it as a child of step `after` and as the current step."""
        self._steps_left()
        self.tree.tip = after
        step = ResearchStep(number=len(self.tree.steps) + 1, after=after, tool=action.tool)
        if action.tool is None:
            step.note, step.failed = action.thought, True
        else:
            step.thought, step.input = printable(action.thought), action.input.strip()
            try:
                await self._observe(step)
            except (Unreachable, CapReached):
                raise
            except RecPilotError as error:
                step.note, step.failed = f"Error: {error}", True
        self.tree.steps.append(step)
        self.tree.tip = step.number
        self._watch(step)
        return step

    async def vote(self, steps: Sequence[ResearchStep]) -> ResearchStep:
        """Asks the LLM which of several alternative tool calls is best, and continues from it."""
        numbers = tuple(step.number for step in sorted(steps, key=lambda step: step.failed))
        self.tree.tip = numbers[0]
        if numbers[1:]:
            now = prompts.VOTE.format(numbers=", ".join(map(str, sorted(numbers))))
            seen = [*self.tree.path()[:-1], *steps]
            self.tree.tip = await self._verdict("vote", now, "best", numbers, seen)
        return self.tree.steps[self.tree.tip - 1]

    async def is_promising(self) -> bool:
        """Asks the LLM whether the latest tool call helps to answer the question."""
        return bool(await self._verdict("judge", prompts.JUDGE, "helps", (True, False)))

    async def wants_alternative(self) -> bool:
        """Asks the LLM whether another line of thought would beat its latest tool call."""
        self._steps_left()
        if await self._has_enough():
            return False
        return bool(await self._verdict("inspire", prompts.INSPIRE, "another_way", (False, True)))

    async def _has_enough(self) -> bool:
        """Returns whether to stop searching: the LLM keeps repeating itself, or says it has enough.

        The LLM is asked after each look-up or recommendation, as a small one never stops unasked.
        """
        if len(self._repeats) >= MOST_REPEATS:
            return True
        tip = self.tree.steps[self.tree.tip - 1] if self.tree.tip else None
        if not (tip and (tip.query or tip.finding)):
            return False
        if tip.number not in self._is_enough:
            verdict = await self._verdict("enough", prompts.ENOUGH, "enough", (True, False))
            self._is_enough[tip.number] = bool(verdict)
        return self._is_enough[tip.number]

    async def answering_step(self) -> ResearchStep | None:
        """Asks the LLM which step's one-sentence result answers the question, if any does."""
        found = {step.number: step for step in self.seen if step.finding}
        if not found:
            return None
        now = prompts.CHOOSE.format(numbers=", ".join(map(str, found)))
        return found.get(await self._verdict("choose", now, "step", (*found, 0)))

    async def ask(
        self,
        name: str,
        now: str,
        fields: Mapping[str, Any],
        tokens: int,
        seen: Sequence[ResearchStep] | None = None,
    ) -> dict[str, Any]:
        """Prompts the LLM with the agent's steps and the instruction `now`, and returns its reply.

        Steps are summarised until the prompt fits the context: abandoned ones first, oldest first.
        """
        kept = {step.number for step in seen or self.tree.path()}
        steps, examples = seen or self.seen, self._examples
        while True:
            shown = [prompts.shown(step, step.number not in kept) for step in steps]
            turns = [*examples, {**self._asked, "steps": shown, "now": now}]
            messages = conversation(self._system, turns)
            if size_of_call(messages, fields, tokens) <= self._budget.context:
                return await self.llm.ask(name, messages, fields, tokens)
            if name == "answer" and examples[2:]:  # Only the last example is of an answer.
                examples = examples[-2:]
                continue
            if not (whole := [step for step in steps if step.summary is None]):
                raise BudgetSpent(f"the context of {self._budget.context:,} tokens was full")
            oldest = min(whole, key=lambda step: step.number in kept)
            oldest.summary = await summaries.of_step(self.llm, self._asked["question"], oldest)

    async def _verdict(
        self,
        name: str,
        now: str,
        field: str,
        options: tuple[int, ...],
        seen: Sequence[ResearchStep] | None = None,
    ) -> int:
        """Asks the LLM to pick one of `options` for the question `now`. Invalid means the first."""
        kind = bool if isinstance(options[0], bool) else Literal[options]
        try:
            return (await self.ask(name, now, {field: kind}, TOKENS_A_VERDICT, seen))[field]
        except InvalidReply:
            default = {"True": "yes", "False": "no"}.get(str(options[0]), f"step {options[0]}")
            self.assumed.append(f"No valid reply came to “{now}”, so {default} was assumed.")
            return options[0]

    async def _observe(self, step: ResearchStep) -> None:
        """Runs a step's tool, and stores in the step as many result rows as fit in the prompt."""
        if step.tool == FINISH:
            return
        self._refuse_a_repeat(step)
        tool, room = self._tools[str(step.tool)], self._budget.context // OBSERVATIONS_IN_A_CONTEXT
        found = await tool.find(step.input)
        rows, note = self.tree.labelled(found.rows[: tool.most_rows]), found.note
        if tool.is_summarised and rows:
            note, cited, read = await summaries.of_rows(self.llm, self._asked["question"], rows)
            step.rows = summaries.first_rows(cited, room)
        else:
            step.rows = summaries.first_rows(rows, room)
            read = len(step.rows)
        step.is_cut = read < len(found.rows)
        left_out = f"Rows after the first {read} were left out." * step.is_cut
        step.note = f"{note} {left_out if found.rows else 'No rows.'}".strip()
        step.finding, stated = found.finding(len(step.rows))
        step.query, step.stated = found.query, list(step.rows)[:stated]

    def _refuse_a_repeat(self, step: ResearchStep) -> None:
        """Raises an error with advice for the LLM if `step` repeats a tool call that it can see."""
        for earlier in self.seen:
            is_same = (earlier.tool, earlier.input) == (step.tool, step.input)
            if is_same and (earlier.failed or earlier.summary is None):
                self._repeats.add(step.number)
                fix = self._tools[str(step.tool)].fix(step.input)
                advice = f", and failed. {fix}" if earlier.failed else f". {prompts.MOVE_ON}"
                raise RecPilotError(f"Step {earlier.number} did just that{advice}")

    def _open_tools(self) -> list[str]:
        """Returns the tools that the LLM may call next: all but one that it just repeated."""
        resting = [step.tool for step in self.tree.steps[-1:] if step.number in self._repeats]
        return [name for name in self._tools if name not in resting]

    def _steps_left(self) -> int:
        if (left := self._budget.steps - len(self.tree.steps)) <= 0:
            raise BudgetSpent(f"the budget of {self._budget.steps} steps was spent")
        return left
