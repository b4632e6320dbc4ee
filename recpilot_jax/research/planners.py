"""The RecMind paper's four planners, which order the research agent's tool calls.

Each returns with `tree.tip` at the last step of the branch that it chose.
"""

from collections.abc import Awaitable, Callable

from recpilot_jax.research import prompts
from recpilot_jax.research.budget import BudgetSpent
from recpilot_jax.research.inquiry import Inquiry
from recpilot_jax.research.tree import FINISH, ResearchStep

WIDTH = 2
"""The number of steps proposed at each node of a tree of thoughts."""


async def chain_of_thought(inquiry: Inquiry) -> None:
    """Makes one tool call after another, until the LLM chooses to finish."""
    while (await _next_step(inquiry)).tool != FINISH:
        pass


async def breadth_first(inquiry: Inquiry) -> None:
    """Runs all the tool calls that the LLM proposes, and continues from the one it votes best."""
    while True:
        after = inquiry.tree.tip
        steps = [await inquiry.act(after, action) for action in await inquiry.propose(WIDTH)]
        if (await inquiry.vote(steps)).tool == FINISH:
            return


async def depth_first(inquiry: Inquiry) -> None:
    """Follows each tool call that the LLM finds helpful, and backtracks if no next one is."""

    async def finishes_from(after: int) -> bool:
        for action in await inquiry.propose(WIDTH):
            step = await inquiry.act(after, action)
            if step.tool == FINISH:
                return True
            # A step that failed is not pruned, so that the LLM sees why and can correct it.
            if (step.failed or await inquiry.is_promising()) and await finishes_from(step.number):
                return True
            inquiry.tree.tip = after
        return False

    if not await finishes_from(inquiry.tree.tip):
        raise BudgetSpent("every branch was pruned")


async def self_inspiring(inquiry: Inquiry) -> None:
    """Lets the LLM try an alternative after each tool call, with all branches in the prompt."""
    inquiry.sees_every_branch = True
    while (step := await _next_step(inquiry)).tool != FINISH:
        if await inquiry.wants_alternative():
            (action,) = await inquiry.propose(now=prompts.OTHER_STEP)
            if (await inquiry.act(step.after, action)).tool == FINISH:
                return


async def _next_step(inquiry: Inquiry) -> ResearchStep:
    (action,) = await inquiry.propose()
    return await inquiry.act(inquiry.tree.tip, action)


PLANNERS: dict[str, Callable[[Inquiry], Awaitable[None]]] = {
    "chain": chain_of_thought,
    "breadth": breadth_first,
    "depth": depth_first,
    "inspiring": self_inspiring,
}
