import pytest

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import Model, write_bundle
from recpilot_jax.model.card import Card
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.tokens import ACTIONS
from tests import stand_ins
from tests.fixtures import tiny_policy


@pytest.fixture(scope="session")
def plain_t5(tmp_path_factory):
    """An export of the paper's kind of network, with its spec and weights."""
    ids = ["007", "7", "a b", "<click>", "é%20", *map(str, range(100, 115))]
    spec, params = tiny_policy(20, network="paper", encoder_layers=2)
    settings = spec.config, CandidateConfig(2, scoring="mean"), DataConfig(), LogFormat()
    card = Card(*settings, ACTIONS, 20, False, 3, True, "sl", 12, 0.5)
    folder = tmp_path_factory.mktemp("plain")
    with stand_ins.artefacts():
        write_bundle(folder, Model(card, ids, flatten(params)))
    return folder, spec, params
