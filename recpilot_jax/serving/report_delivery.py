"""Sends `infer`'s recommendation records to the buying-guide service, as fast as it takes them."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.records import RecordDict
from recpilot_jax.serving.report_client import NotAccepted, Receipt, ReportClient
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

VERSION = 1
TRIES, SECONDS_FOR_A_TRY = 3, 30
SECONDS_WHILE_FULL = 1800
"""How long to keep retrying the report service, which writes buying guides, if its queue is full.

A place in the queue opens when a report is finished, which can take a slow LLM minutes.
"""


async def deliver(
    client: ReportClient, records: Iterable[RecordDict], out: Location, sent: Callable[[int], None]
) -> None:
    """Sends recommendation records to the report service, and writes each outcome to `out`.

    The outcomes so far are kept even if the service then fails. `sent` is called with their count.
    """
    taken, refusals, stop = 0, [], ""
    with replacing(out) as draft, draft.open("w", encoding="utf-8") as file:
        for done, record in enumerate(records, 1):
            try:
                receipt = await _send_with_retries(client, record)
                taken += 1
            except NotAccepted as error:
                if not error.is_bad_record:
                    # If nothing was sent, raising here keeps an earlier run's receipts.
                    require(done > 1, f"The records are all written, but none was sent. {error}")
                    stop = str(error)
                    break
                receipt = {"status": "not_sent", "detail": str(error)}
                refusals.append(f"The first that it refused is user {record['user']!r}. {error}")
            file.write(json.dumps({"version": VERSION, "user": record["user"]} | receipt) + "\n")
            sent(done)
    await client.close()
    if stop or refusals:
        raise RecPilotError(
            f"The records are all written, but the report service took only {taken:,}, which {out} "
            f"lists. {stop or refusals[0]}"
        )


async def _send_with_retries(client: ReportClient, record: RecordDict) -> Receipt:
    """Sends one recommendation record, retrying on a full queue or a transient failure."""
    failures, deadline = 0, time.monotonic() + SECONDS_WHILE_FULL
    while True:
        try:
            return await client.send(record, SECONDS_FOR_A_TRY)
        except NotAccepted as error:
            failures += error.code != 429
            may_pass = error.code is None or error.code == 429 or error.code >= 500
            if not may_pass or failures == TRIES or time.monotonic() > deadline:
                raise
            await asyncio.sleep(max(error.pause, 0.1))
