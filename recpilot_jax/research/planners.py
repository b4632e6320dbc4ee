"""RecMind's four ways to search for an answer. Each ends with the tree's tip on its branch."""

from collections.abc import Awaitable, Callable

from recpilot_jax.research import prompts
from recpilot_jax.research.budget import Spent
from recpilot_jax.research.inquiry import Inquiry
from recpilot_jax.research.tree import FINISH, ResearchStep

WIDTH = 2
"""Steps proposed at each point of a tree of thoughts."""


async def chain_of_thought(inquiry: Inquiry) -> None:
    while (await _next_step(inquiry)).tool != FINISH:
        pass


async def breadth_first(inquiry: Inquiry) -> None:
    """Takes every step proposed, and goes on from the one that wins a vote."""
    while True:
        after = inquiry.tree.tip
        steps = [await inquiry.act(after, move) for move in await inquiry.propose(WIDTH)]
        if (await inquiry.vote(steps)).tool == FINISH:
            return


async def depth_first(inquiry: Inquiry) -> None:
    """Follows a step unless it is pruned, and backs up from one whose every sequel was."""

    async def finishes_from(after: int) -> bool:
        for move in await inquiry.propose(WIDTH):
            step = await inquiry.act(after, move)
            if step.tool == FINISH:
                return True
            # A step that failed is not pruned, so that the model sees why and can mend it.
            if (step.failed or await inquiry.is_promising()) and await finishes_from(step.number):
                return True
            inquiry.tree.tip = after
        return False

    if not await finishes_from(inquiry.tree.tip):
        raise Spent("every branch was pruned")


async def self_inspiring(inquiry: Inquiry) -> None:
    """After each step, it may take another in its place. It never forgets the first."""
    inquiry.sees_every_branch = True
    while (step := await _next_step(inquiry)).tool != FINISH:
        if await inquiry.is_inspired():
            (move,) = await inquiry.propose(now=prompts.OTHER_STEP)
            if (await inquiry.act(step.after, move)).tool == FINISH:
                return


async def _next_step(inquiry: Inquiry) -> ResearchStep:
    (move,) = await inquiry.propose()
    return await inquiry.act(inquiry.tree.tip, move)


PLANNERS: dict[str, Callable[[Inquiry], Awaitable[None]]] = {
    "chain": chain_of_thought,
    "breadth": breadth_first,
    "depth": depth_first,
    "inspiring": self_inspiring,
}
