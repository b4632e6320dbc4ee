"""Whether two run folders hold the same run."""

import dataclasses

import jax
import numpy as np

from recpilot_jax.run.folder import load_run
from recpilot_jax.run.training.metric_log import read_metrics


def saved(folder):
    progress, *arrays = load_run(folder).trained()
    return dataclasses.asdict(progress), arrays


def untimed_metrics(folder):
    return [{k: v for k, v in r.items() if "second" not in k} for r in read_metrics(folder)]


def assert_same_run(found, expected):
    jax.tree.map(np.testing.assert_array_equal, saved(found), saved(expected))
    assert untimed_metrics(found) == untimed_metrics(expected)
    assert (found / "results.json").read_text() == (expected / "results.json").read_text()
