import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "v1/files.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, tmp_path, monkeypatch):
    """A copy of the files that the release wrote, as the working folder."""
    folder = Path(shutil.copytree(unpacked, tmp_path / "released"))
    monkeypatch.chdir(folder)
    return folder
