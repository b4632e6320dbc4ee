"""Formatting scores as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from recpilot_jax.evaluation.metrics import PerUser, paired
from recpilot_jax.evaluation.protocol import HeldOut


def over_seeds(test: HeldOut, lists: Iterable[list[list[int]]]) -> dict[str, PerUser]:
    """Returns each user's scores, averaged over the seeds' lists."""
    scores = [test.score(x) | test.recall_by_kind(x) for x in map(np.array, lists)]
    return {name: np.mean([seed[name] for seed in scores], 0) for name in scores[0]}


def figure(value: float, sign: str = "") -> str:
    return f"{value:{sign}.3f}".replace("0.", ".", 1).replace("-", "\N{MINUS SIGN}")


def difference(ours: PerUser, theirs: PerUser) -> str:
    return "{} ({} to {})".format(*(figure(x, "+") for x in paired(ours, theirs).values()))


def gain(pair: Mapping[str, float]) -> str:
    """Writes a paired difference with its interval, to four places."""
    return "{difference:+.4f} ({low:+.4f} to {high:+.4f})".format_map(pair)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
