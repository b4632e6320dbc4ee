import dataclasses

import pytest

from recpilot_jax.model.bundle import TABLE, read_model, write_bundle
from recpilot_jax.policy.covisitation import COVISITS


def listed(record):
    return [candidate["item"] for candidate in record["candidates"]]


def named(record):
    """In the list, or on any simulated path."""
    steps = [step for trajectory in record["trajectories"] for step in trajectory["steps"]]
    return {*listed(record), *(step["item"] for step in steps)}


def but_for_rounding(record):
    """Equal to the same record from a program of another size, whose last digits may differ."""

    def near(entries, name):
        return [entry | {name: pytest.approx(entry[name], abs=2e-4)} for entry in entries]

    candidates, trajectories = record["candidates"], record["trajectories"]
    return record | {
        "candidates": near(candidates, "score"),
        "trajectories": near(trajectories, "log_prob"),
    }


def with_rare_items(export, out):
    """Writes an export in which the items that got a row from their text have none."""
    model = read_model(export)
    trained = model.card.num_items - model.card.described_items
    card = dataclasses.replace(model.card, num_items=trained, described_items=0)
    tables = {x: model.weights[x][: card.tokens.size] for x in {TABLE, COVISITS} & {*model.weights}}
    write_bundle(out, model._replace(card=card, weights=model.weights | tables))
    return out
