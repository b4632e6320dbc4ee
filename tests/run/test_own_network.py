"""A user's own network, written as docs/changing_the_model.md shows, from a file to an export."""

import dataclasses
import json
import re
import shutil
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
from flax import nnx

import recpilot_jax
from recpilot_jax import RecPilotError, export, train
from recpilot_jax.learner.network_trial import try_network
from recpilot_jax.networks import Losses, Network, Traits
from recpilot_jax.policy.networks import sasrec
from recpilot_jax.policy.networks.registry import named_network
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.run.setup.gin_config import GinSettings, as_bindings
from tests.fixtures import refusal, tiny_policy

PAGE = Path(__file__).parents[2] / "docs/changing_the_model.md"
SOURCE = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
HISTORY = [{"item": "0100", "action": "click", "time": "2025-07-01"}]
exec(SOURCE, page := {"__name__": __name__})
Gru = page["Gru"]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The page's file, which can be imported until the test ends."""
    (path := tmp_path / "my_gru.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop("my_gru", None)


@pytest.fixture(scope="module")
def flags(shop):
    settings = "SL_STEPS=60", "PolicyConfig.width=16", "PolicyConfig.history_length=16"
    settings += "RunConfig.kernels='xla'", "RunConfig.refit=False", "RunConfig.item_shards=2"
    return [f"--data={shop.log}", *(f"--gin.{setting}" for setting in settings)]


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    """A run on a mesh with a sharded table. Its network's file is gone afterwards."""
    folder = tmp_path_factory.mktemp("gru")
    (folder / "my_gru.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        train.main([*flags, "--gin.PolicyConfig.network=@my_gru.Gru", f"--run_dir={folder}/run"])
    del sys.modules["my_gru"]
    return folder / "run"


@pytest.mark.slow
def test_it_is_tested_and_its_export_gives_lists_without_its_file(run, shop, caplog):
    results = json.loads((run / "results.json").read_text())
    assert results["best"] == "sl" and results["test"]["sl"]["ndcg@10"] > 0
    model = recpilot_jax.load(run / "export")
    record = model.recommend(HISTORY)
    assert len(record["candidates"]) == 10 and not record["trajectories"]
    assert "generates no sessions" in caplog.text and "my_gru" not in sys.modules
    assert record["candidates"] != model.recommend([])["candidates"]
    assert len(model.top_items(shop.log, k=3)) == 3 * 60 and model.similar("0100")
    with pytest.raises(RecPilotError, match="path_to needs a network that"):
        model.path_to(HISTORY, "0100")
    with pytest.raises(RecPilotError, match="now needs a network that"):
        model.recommend(HISTORY, now="2025-08-01")


@pytest.mark.slow
def test_an_export_never_has_the_module_that_it_names_imported(run, flags, module, tmp_path):
    folder = Path(shutil.copytree(run / "export", tmp_path / "export"))
    expected = recpilot_jax.load(folder).recommend(HISTORY)
    (folder / "head.jaxexport").write_bytes(b"from another JAX")
    with pytest.raises(RecPilotError, match="network=MyNetwork"):
        recpilot_jax.load(folder).recommend(HISTORY)
    message = refusal(train, *flags, f"--init_from={folder}", f"--run_dir={tmp_path}/next")
    assert "Name that network" in message and "my_gru" not in sys.modules
    assert recpilot_jax.load(folder, network=Gru).recommend(HISTORY) == expected


@pytest.mark.slow
def test_a_run_resumes_with_its_own_network_and_notices_an_edit(run, flags, module, capsys):
    train.main([*flags, f"--run_dir={run}"])
    assert "Nothing is left to do" in capsys.readouterr().out
    module.write_text(SOURCE.replace("jnp.where(reset[:, None], 0, state)", "state"))
    del sys.modules["my_gru"]
    assert "when the network my_gru.Gru gave other" in refusal(train, *flags, f"--run_dir={run}")
    assert "has been edited" in refusal(export, f"--run_dir={run}", f"--out={module.parent}/out")


class NoHead(Network):
    supervised_loss = Gru.supervised_loss


class NoTable(Gru):
    def __init__(self, spec, rngs):
        self.cell = nnx.Linear(2, 2, rngs=rngs)


class Narrow(Gru):
    def list_head(self, history):
        return self.dot_product_head(jnp.zeros((len(history.tokens), 5)))


class OneStateForARow(Gru):
    def supervised_loss(self, batch, inputs):
        states = self.states(batch.history, inputs.dropout)[:, -1]
        return Losses(self.sampled_softmax_loss(states, batch, inputs.negatives))


class PlainLoss(Gru):
    def supervised_loss(self, batch, inputs):
        return jnp.zeros(())


class Stateful(Gru):
    def __init__(self, spec, rngs):
        super().__init__(spec, rngs)
        self.batch_norm = nnx.BatchNorm(4, rngs=rngs)


class Constant(Gru):
    def __init__(self, spec, rngs):
        super().__init__(spec, rngs)
        self.positions = jnp.sin(jnp.arange(4.0))


class Raising(Gru):
    def list_head(self, history):
        return history.items


class Boasting(Gru):
    traits = Traits(decoder=True)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (NoHead, "lacks the method list_head"),
        (NoTable, r"in __init__.*must call super\(\).__init__"),
        (Narrow, r"in list_head.*`hidden` must have the shape \(3, 1, 16\), not \(3, 1, 5\)"),
        (OneStateForARow, r"in supervised_loss.*shape \(3, 12, 16\), not \(3, 16\)"),
        (PlainLoss, "in supervised_loss.*must return Losses"),
        (Stateful, "batch_norm.mean is not a float32 nnx.Param"),
        (Constant, "positions is a plain array"),
        (Raising, r"in list_head, failed with AttributeError.*test_own_network.py, line \d+"),
        (Boasting, "promise a decoder"),
    ],
)
def test_a_faulty_network_is_refused_with_the_part_named(network, message):
    spec = tiny_policy(network="sasrec")[0]
    config = dataclasses.replace(spec.config, network="own.Network", traits=network.traits)
    with pytest.raises(RecPilotError, match=message):
        try_network(dataclasses.replace(spec, config=config, own_network=network))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def list_head", "def rank", "lacks the method list_head"),
        pytest.param(
            "        start =",
            "        jax.debug.callback(print, inputs.sum())\n        start =",
            "when traced by jax.export",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_refusal_comes_before_anything_is_written(flags, module, tmp_path, old, new, message):
    module.write_text(SOURCE.replace(old, new))
    named = "--gin.PolicyConfig.network='my_gru.Gru'"
    assert message in refusal(train, *flags, named, f"--run_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_each_built_in_network_passes_the_same_trial(name):
    assert named_network(name).traits == BUILT_IN[name]
    assert all(try_network(tiny_policy(network=name)[0]))


def test_a_networks_defaults_fill_in_what_gin_leaves_to_the_data(monkeypatch):
    monkeypatch.setattr(Raising, "defaults", {"SupervisedConfig.steps": 7})
    chosen = as_bindings({"PolicyConfig.network": Raising})
    assert GinSettings(["sl.gin"], chosen).config().sl.steps == 7
    assert GinSettings(["sl.gin"], [*chosen, "SL_STEPS = 9"]).config().sl.steps == 9


def test_a_built_in_network_refuses_options(flags, tmp_path):
    options = "--gin.PolicyConfig.options={'depth': 3}"
    assert "reads no PolicyConfig.options" in refusal(
        train, *flags, options, f"--run_dir={tmp_path}"
    )


def test_sasrec_imports_only_public_names():
    imported = re.findall(
        r"(?:from|import) (recpilot_jax[\w.]*)", Path(sasrec.__file__).read_text()
    )
    assert imported == ["recpilot_jax.networks"]
