"""Compiles training for GPUs or TPUs that need not be present, and says if it fits in memory."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("size")

import sys

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.errors import require
from recpilot_jax.policy.networks.registry import named_network
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.run.setup.from_data import largest_batch_sizes
from recpilot_jax.sizing.targets import target_named

MOST_ITEMS = 2**30
DOES_NOT_FIT = 3


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("size", __doc__)
    add = Flags(parser)
    add("--topology", "TOPOLOGY", "such as v5e:8x8, h100:4x8 or cpu:4", required=True)
    add("--num_items", "N", "the prepared summary.json's `items`", type=int, required=True)
    flags = parse_with_gin_flags(parser, argv)
    config = gin_settings(flags, "grpo.gin").config()
    require(0 < flags.num_items <= MOST_ITEMS, f"--num_items must be from 1 to {MOST_ITEMS:,}.")
    target, tokens = target_named(flags.topology), Tokens(flags.num_items, len(config.data.actions))
    chips = len(target.devices) * (target.platform != "cpu")
    config = config.with_batch_sizes(*largest_batch_sizes(config.policy, chips))
    shards = config.item_shards or len(target.devices)
    network = named_network(config.policy.network)
    spec = PolicySpec(config.policy, tokens, False, item_shards=shards, own_network=network)
    plan = target.plan(spec, config.kernels)
    held, even = plan.table_bytes()
    print(
        f"{flags.topology}: {plan.mesh.size} chips, with {flags.num_items:,} items in "
        f"{spec.item_shards} shards. Each chip holds {held / 1e6:,.1f} MB of the table and its "
        f"optimiser state, which is {held / even:.3f} times an even part. The batches are "
        f"{config.sl.histories:,} and {config.grpo.histories:,} histories.\n\n"
        f"{'For each chip':18}{'Memory, GB':>12}{'Sent, MB':>12}{'Collectives':>13}",
        flush=True,
    )
    programs = {"Supervised step": plan.step(config.sl)}
    if spec.traits.decoder and config.grpo.steps != 0:
        programs["GRPO step"] = plan.step(config.grpo)
    programs["Sampling to rank" if spec.traits.decoder else "Ranking"] = plan.ranking(
        config.ranking
    )

    fits = True
    for name, program in programs.items():
        needs = plan.needs(program)
        memory = "too much" if needs.memory_bytes is None else f"{needs.memory_bytes / 1e9:,.2f}"
        count = sum(collective.times for collective in needs.collectives)
        print(f"{name:18}{memory:>12}{needs.sent_bytes / 1e6:12,.1f}{count:13,}", flush=True)
        fits &= needs.fits(target.memory)
    if target.memory is None:
        return
    print(f"\nIt {'fits' if fits else 'does not fit'} in a chip's {target.memory / 1e9:.1f} GB.")
    if not fits:
        print("Raise RunConfig.item_shards, or a stage's microbatches.")
        sys.exit(DOES_NOT_FIT)
