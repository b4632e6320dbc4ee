import csv
import dataclasses
import os
import shutil
from importlib.metadata import version
from pathlib import Path

from tests import emulator, scripted_llm

os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS") or "cpu"
# The first and last flags each halve the time that compiling takes. Later XLAs lack the last.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
# On matrices this small, BLAS's threads spend longer waiting for each other than working.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
# Before anything imports Google's clients, which read some of these only once.
os.environ.update(emulator.ENVIRONMENT)

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import train
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from tests import programs, stand_ins
from tests.appliance_shop import write_appliance_shop
from tests.fixtures import TINY_GIN
from tests.model.answers import with_rare_items
from tests.redis_server import RedisServer

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Groups tests for `--dist loadgroup`, so that no two workers trace the same programs.

    One worker takes every test of the tiny run's network. Other tests stay with their file, as do
    those of the released networks. That run takes two minutes to compile, so its tests are slow.
    """
    for item in items:
        shares_the_run = "finished_run" in item.fixturenames
        group = "tiny run" if shares_the_run else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
        if shares_the_run:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def make_each_program_once(pytestconfig, tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    with programs.shared(pytestconfig.cache.mkdir("xla")):
        yield


@pytest.fixture(scope="session")
def bucket_service():
    with emulator.running():
        yield


@pytest.fixture
def bucket(bucket_service):
    """A new, empty one."""
    return emulator.new_bucket()


@pytest.fixture
def redis_server(tmp_path_factory):
    (server := RedisServer(tmp_path_factory.mktemp("redis"))).start()
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def store_address(request, tmp_path):
    """Where to keep histories: a new file, or a new server."""
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return str(tmp_path / "histories.sqlite")


@pytest.fixture
def llm_server(monkeypatch):
    for variable in ("RECPILOT_LLM_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    with scripted_llm.running() as server:
        yield server


@pytest.fixture
def prepared(tmp_path):
    """Prepares (user, item, action, time) rows, by default with all items, split by user."""

    def prepare_rows(rows, **settings):
        log = tmp_path / "log.csv"
        lines = [",".join(map(str, row)) for row in [("user", "item", "action", "time"), *rows]]
        log.write_text("\n".join(lines) + "\n")
        config = DataConfig(**{"min_item_events": 1, "split": "last_purchase"} | settings)
        return prepare(Source(log), tmp_path / "prepared", config)

    return prepare_rows


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return write_appliance_shop(tmp_path_factory.mktemp("shop"), shoppers=60)


@pytest.fixture(scope="session")
def shop_data(shop, tmp_path_factory):
    return prepare(shop, tmp_path_factory.mktemp("shop_data"), DataConfig(min_item_events=2))


@pytest.fixture(scope="session")
def shop_with_vectors(shop, tmp_path_factory):
    """The shop, with a random vector for each item but the first."""
    items = pd.read_csv(shop.catalogue, dtype=str)
    vectors = np.random.default_rng(0).normal(size=(len(items) - 1, 12)).round(3).tolist()
    path = tmp_path_factory.mktemp("shop_with_vectors") / "items.csv"
    items.assign(embedding=[None, *map(str, vectors)]).to_csv(path, index=False)
    return dataclasses.replace(shop, catalogue=path)


@pytest.fixture(scope="session")
def real_data():
    path = Path(__file__).parents[2] / "shared/data"
    if not path.exists():
        pytest.skip("the real data is not beside the project")
    return path


@pytest.fixture(scope="session")
def tmall_log(real_data):
    return real_data / "tmall2014/t_alibaba_data.csv"


@pytest.fixture(scope="session")
def tiny_flags(shop, tmp_path_factory):
    gin_file = tmp_path_factory.mktemp("gin") / "tiny.gin"
    gin_file.write_text(TINY_GIN)
    return [f"--gin_file={gin_file}", f"--data={shop.log}", f"--items={shop.catalogue}"]


@pytest.fixture(scope="session")
def finished_run(tiny_flags, tmp_path_factory):
    """Shared: a test that writes takes `run_copy`."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    train.main([*tiny_flags, f"--run_dir={folder}"])
    return folder


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


@pytest.fixture
def stand_in_network():
    with stand_ins.network():
        yield


@pytest.fixture(scope="session")
def trained_stand_in(tiny_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_in") / "run"
    with stand_ins.network():
        train.main([*tiny_flags, f"--run_dir={folder}"])
    return folder


@pytest.fixture
def stand_in_run(trained_stand_in, stand_in_network):
    """Like `finished_run`, for a test that runs on the stand-in network."""
    return trained_stand_in


@pytest.fixture
def stand_in_copy(stand_in_run, tmp_path):
    return Path(shutil.copytree(stand_in_run, tmp_path / "run"))


@pytest.fixture(scope="session")
def model(finished_run):
    return recpilot_jax.load(finished_run / "export")


@pytest.fixture(scope="session")
def histories(shop):
    found = {}
    for row in csv.DictReader(shop.log.read_text().splitlines()):
        found.setdefault(row.pop("user"), []).append(row | {"time": int(row["time"])})
    return found


@pytest.fixture(scope="session")
def listed_model(model, shop):
    """The model with its catalogue. It shares the other's compiled programs."""
    return model._with_catalogue(shop.catalogue, {})


@pytest.fixture(scope="session")
def catalogue(shop):
    return {row["item"]: row for row in csv.DictReader(shop.catalogue.read_text().splitlines())}


@pytest.fixture(scope="session")
def tested_model(finished_run, tmp_path_factory):
    """The export without the rows that came from text, which the run's own test does not have."""
    beside = tmp_path_factory.mktemp("tested")
    shutil.copytree(finished_run / "learnt", beside / "learnt")
    return recpilot_jax.load(with_rare_items(finished_run / "export", beside / "export"))
