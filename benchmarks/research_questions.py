"""Puts factual questions about the made-up appliance shop to `ask`, and marks its answers.

Flags that it does not know, such as --llm_url and --llm_model, go to `ask`.
"""

import argparse
import contextlib
import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from research_tasks.marking import Factual, Marker, questions
from studies.tables import table

from recpilot_jax import ask
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.research.tree import FINISH
from recpilot_jax.storage.files import read_json
from tests.appliance_shop import write_appliance_shop


def asked(question: Factual, shop: Path, out: Path, flags: Sequence[str]) -> dict[str, Any]:
    """Runs the command as a user would, and returns the answer that it stored."""
    shutil.rmtree(out, ignore_errors=True)
    own = [f"--data={shop / 'log.csv'}", f"--items={shop / 'items.csv'}", f"--out={out}"]
    own += [f"--user={question.user}"] if question.user else []
    own += ["--among", *question.among] if question.among else []
    with contextlib.redirect_stdout(io.StringIO()):
        ask.main([question.text, *own, *flags])
    return read_json(next(out.glob("*.json")))


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="questions, from 1")
    parser.add_argument("--work", type=Path, default="runs/questions", help="for shop and pages")
    flags, for_ask = parser.parse_known_args(argv)
    write_appliance_shop(shop := flags.work / "shop")
    marker, answers, lines = Marker(shop), [], []
    for number, question in enumerate(questions(flags.split), 1):
        if not flags.only or number in flags.only:
            answer = asked(question, shop, flags.work / f"{flags.split}-{number}", for_ask)
            mark = "right" if marker.is_right(question, answer["text"]) else "wrong"
            answers.append(answer)
            lines.append([str(number), question.text, answer["text"], mark])
    steps = [step for answer in answers for step in answer["steps"]]
    totals = {
        "questions": len(answers),
        "right": sum(line[-1] == "right" for line in lines),
        "steps": len(steps),
        "of which finish": sum(step["tool"] == FINISH for step in steps),
        "failed steps": sum(step["failed"] for step in steps),
        **{
            name.replace("_", " "): sum(answer["usage"][name] for answer in answers)
            for name in ("calls", "prompt_tokens", "completion_tokens")
        },
        "seconds": round(sum(answer["seconds"] for answer in answers)),
    }
    print("A made-up shop, and model-written questions.\n")
    print(table(["", "question", "answer", "mark"], lines), end="\n\n")
    print(table(list(totals), [[f"{total:,}" for total in totals.values()]]))
    return totals


if __name__ == "__main__":
    main()
