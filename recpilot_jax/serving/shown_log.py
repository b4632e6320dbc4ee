"""The impression log of `--shown_log`: a JSON line for each list served, to join with events."""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from recpilot_jax.errors import RecPilotError
from recpilot_jax.evaluation.shown import VERSION


class ShownLog:
    """Writes the impression log. It reopens the file for each line, so that it can be rotated."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_failing = path, False
        try:
            with path.open("ab+") as file:
                file.seek(0)
                is_ours = b'{"version": 1, "id"'.startswith(file.read(19))
                file.seek(max(file.seek(0, 2) - 1, 0))
                self._is_torn = file.read(1) not in (b"", b"\n")
        except OSError as error:
            raise RecPilotError(f"Cannot write the shown log {path}: {error}") from error
        if not is_ours and path.is_file():
            raise RecPilotError(f"{path} holds something other than a shown log.")

    def write(self, route: str, user: str, answer: dict[str, Any]) -> bool:
        """Appends a line for the items in the response `answer`. Returns False if writing fails."""
        line = {"version": VERSION, "id": answer["id"], "time": round(time.time(), 3)}
        line |= {"model": answer["model"], "route": route, "user": user}
        line["items"] = [candidate["item"] for candidate in answer["candidates"]]
        try:
            with self._path.open("ab", buffering=0) as file:
                # A line that a full disk cut short must not swallow the next one.
                ending = "\n" * (self._is_torn and file.tell() > 0)
                text = f"{ending}{json.dumps(line)}\n".encode()
                self._is_torn = file.write(text) < len(text)
            fault = "the disk is full" if self._is_torn else None
        except OSError as error:
            fault = str(error)
        if fault and not self._is_failing:
            with contextlib.suppress(OSError):  # Standard error may be on the same disk.
                print(f"Answers are missing from {self._path}: {fault}", file=sys.stderr)
        self._is_failing = bool(fault)
        return not fault
