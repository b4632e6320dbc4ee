import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    """The files of the release that the test's module names as `FROZEN`."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / request.module.FROZEN / "files.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, tmp_path, monkeypatch):
    """A copy of the files that the release wrote, as the working folder."""
    folder = Path(shutil.copytree(unpacked, tmp_path / "released"))
    monkeypatch.chdir(folder)
    return folder
