"""Checks that what is found today holds what a release stored."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_holds(found, stored, tolerance):
    """All that was stored is there, with numbers as near as another CPU or JAX gives them."""
    if isinstance(stored, dict):
        for name in stored:
            assert_holds(found[name], stored[name], tolerance)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair, tolerance)
    else:
        assert found == (pytest.approx(stored, abs=tolerance) if type(stored) is float else stored)


def assert_same_weights(export, stored):
    """The rows that came from text alone are left out, since a later export may have more."""
    found, expected = (
        safetensors.numpy.load_file(f"{folder}/weights.safetensors") for folder in (export, stored)
    )
    card = json.loads(Path(stored, "config.json").read_text())
    trained = 4 + len(card["actions"]) + card["num_items"] - card["described_items"]
    assert found.keys() == expected.keys()
    for name in found:
        rows = slice(trained if name in ("token_embedder/embedding", "followers") else None)
        np.testing.assert_allclose(found[name][rows], expected[name][rows], atol=2e-4)


def assert_same_results(run, stored):
    """Baselines are left out, since a later release may make them stronger."""
    found = json.loads(Path(run, "results.json").read_text())
    assert stored.keys() <= found.keys() and stored["test"].keys() <= found["test"].keys()
    for name in ("version", "test_users", "validation_users", "validation", "best", "trajectories"):
        assert_holds(found[name], stored[name], 1e-4)
    for table in ("test", "intervals", "recall_by_kind"):
        policy = {name: row for name, row in stored[table].items() if name.startswith(("sl", "gr"))}
        assert_holds(found[table], policy, 1e-4)
