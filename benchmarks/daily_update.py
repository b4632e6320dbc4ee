"""Replays the last days of Online Retail: a frozen model, daily updates, and daily retraining.

Each day's model is tested on the next day's buyers. Whatever --out holds is not measured again.
Any other flag is passed to `update`.
"""

import argparse
import itertools
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from studies.tables import difference, figure, table

from recpilot_jax.cli.command import NOT_PASSED, errors_as_messages
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.errors import require
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.offline_test import evaluate_offline
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.files import read_json, write_json

METHODS = "frozen", "updated", "retrained"


def day_files(log: Path, folder: Path, last: str, days: int) -> list[Path]:
    """Writes a file of the earlier invoices, and one for each of the last trading days."""
    if not folder.exists():
        folder.mkdir(parents=True)
        rows, date = duckdb.read_csv(str(log), all_varchar=True), "InvoiceDate[:10]"
        found = rows.filter(f"{date} <= '{last}'").select(date).distinct().fetchall()
        dates = sorted(day for (day,) in found)[-days - 1 :]
        for day in dates:
            test = f"{date} {'<=' if day == dates[0] else '='} '{day}'"
            rows.filter(test).write_csv(str(folder / f"{day}.csv"))
    return sorted(folder.iterdir())


def timed(*arguments: object) -> dict[str, Any]:
    """Runs a command of `recpilot`, and returns its CPU seconds and whether a gate refused."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    status = subprocess.run([sys.executable, "-m", "recpilot_jax", *map(str, arguments)]).returncode
    require(status in (0, NOT_PASSED), f"`recpilot {arguments[0]}` failed.")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return {"seconds": seconds, "refused": status == NOT_PASSED}


def retrained(log: Path, run: Path) -> dict[str, Any]:
    """Trains, tests and refits. GRPO is left out, since it would cost time and change no list."""
    flags = "--gin_file=sl.gin", "--format=online-retail", f"--data={log}", f"--run_dir={run}"
    return timed("train", *flags)


def replayed(method: str, files: list[Path], out: Path, flags: list[str]) -> list[dict[str, Any]]:
    """Returns each day's cost, and the NDCG@10 of each of the next day's buyers."""
    folder, first, days = out / "".join([method, *flags]), out / "first", []
    (log := folder / "log").mkdir(parents=True, exist_ok=True)
    shutil.copy(files[0], log)
    if method != "retrained" and not (first / "final").exists():
        retrained(log, first)
    model, predictor = first / "final", None
    for today, tomorrow in itertools.pairwise(files[1:]):
        shutil.copy(today, log)
        if not (result := folder / f"{today.stem}.json").exists():
            cost: dict[str, Any] = {}
            if method == "updated":
                served = folder / "model"
                model = served if served.exists() else model
                cost = timed(
                    "update", f"--model={model}", f"--data={log}", f"--out={served}", *flags
                )
                model = served if served.exists() else model
            elif method == "retrained":
                cost, model = retrained(log, folder / today.stem), folder / today.stem / "final"
            predictor = predictor if predictor and not cost else Predictor(model)
            lists = predictor.resolver.resolve(Filters(10, lists_only=True))
            found = evaluate_offline(predictor, log, tomorrow, 0, lists, DEFAULT_OPTIONS, None)
            scores = dict(zip(found.users, found.per_user["ndcg@10"].tolist(), strict=True))
            write_json(result, cost | {"ndcg": scores})
        days.append(read_json(result))
    return days


def by_user(days: list[dict[str, Any]]) -> np.ndarray:
    """Averages each buyer's days, since those are not independent."""
    users = sorted({user for day in days for user in day["ndcg"]})
    return np.array([np.mean([x["ndcg"][u] for x in days if u in x["ndcg"]]) for u in users])


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--log", type=Path, required=True, help="Online Retail's CSV file")
    parser.add_argument("--out", type=Path, default=Path("runs/daily_update"))
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--last", default="2011-12-09", help="the last day to test on")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    flags, others = parser.parse_known_args(argv)
    keep_compiled_programs()
    files = day_files(flags.log, flags.out / "days", flags.last, flags.days + 1)
    found = {x: replayed(x, files, flags.out, others * (x == "updated")) for x in flags.methods}
    scores = {method: by_user(days) for method, days in found.items()}
    reference, rows = scores.get("updated", scores[flags.methods[0]]), []
    for method, days in found.items():
        seconds = np.mean([day.get("seconds", 0) for day in days])
        refused = sum(day.get("refused", False) for day in days)
        lead = difference(reference, scores[method])
        rows.append([method, figure(scores[method].mean()), lead, f"{seconds:.1f}", str(refused)])
    print(f"{len(reference):,} buyers.\n")
    print(table(["Model", "NDCG@10", "The update's lead", "CPU seconds a day", "Refused"], rows))


if __name__ == "__main__":
    main()
