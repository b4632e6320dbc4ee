import pytest

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.simulation.world import read_world
from tests.simulation import cinema


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return cinema.write(tmp_path_factory.mktemp("cinema"))


@pytest.fixture(scope="session")
def world(files):
    log, items = files
    return read_world(log, LogFormat(), read_attributes(items, LogFormat()), 0)


@pytest.fixture
def flags(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [f"--data={files[0]}", f"--items={files[1]}", "--out=out"]


@pytest.fixture
def llm_flags(flags, llm_server):
    llm_server.answer = cinema.horror_fan
    return [*flags, f"--llm_url={llm_server.url}", "--llm_model=fan", "--users=3"]
