"""Writes a large made-up demo shop, and prints the time and the memory that it took."""

import argparse
import resource
import sys
import time
from pathlib import Path

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.demo_shop import EVENTS_OF_A_SHOPPER, write_demo_shop


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000, help="about this many")
    parser.add_argument("--out", type=Path, required=True, help="for log.csv and items.csv")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    shoppers, began = round(flags.events / EVENTS_OF_A_SHOPPER), time.perf_counter()
    log = write_demo_shop(flags.out, flags.seed, shoppers).log
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with log.open("rb") as file:
        events = sum(part.count(b"\n") for part in iter(lambda: file.read(2**20), b"")) - 1
    print(
        f"{events:,} made-up events of {shoppers:,} shoppers ({log.stat().st_size / 1e9:.2f} GB) "
        f"in {seconds:.1f} s, with {memory / 1e9:.2f} GB of memory at most."
    )


if __name__ == "__main__":
    main()
