import contextlib
import dataclasses
import os
import shutil

from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup import opening
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.setup.opening import create_or_resume
from recpilot_jax.storage import drafts
from tests.fixtures import contents


@contextlib.contextmanager
def as_if_killed_at_each_rename(folder, monkeypatch):
    """Yields copies of the folder as it is before each, with nothing cleaned up."""
    copies = []

    def copying(rename):
        def call(source, target):
            if ".preparing." not in str(target):
                copies.append(shutil.copytree(folder, folder.with_name(f"killed{len(copies)}")))
            rename(source, target)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(drafts, "_exchanged", lambda *_: False)  # As on NFS, which cannot swap.
        for name in ("rename", "replace"):
            patch.setattr(os, name, copying(getattr(os, name)))
        yield copies


def hidden(folder):
    return sorted(path.name for path in folder.rglob(".*"))


def test_a_new_run_killed_while_it_opens_is_taken_up(finished_run, shop, tmp_path, monkeypatch):
    config, folder = load_run(finished_run).config, tmp_path / "run"
    monkeypatch.setattr(
        opening, "make_initial_weights", lambda *_: InitialWeights.read(finished_run)
    )
    with (
        as_if_killed_at_each_rename(folder, monkeypatch) as copies,
        create_or_resume(folder, shop, config),
    ):
        pass
    assert len(copies) >= 4
    for copy in copies:
        assert hidden(copy)
        with create_or_resume(copy, shop, config):
            pass
        assert contents(copy) == contents(folder) and not hidden(copy)


def test_killed_while_its_data_gives_way_a_run_keeps_its_catalogue_and_is_not_finished(
    run_copy, shop, monkeypatch
):
    before = load_run(run_copy)
    catalogue, layout = before.dataset.catalogue(), shop.layout.with_options(no_quotes=True)
    source = dataclasses.replace(shop, layout=layout, catalogue=None)
    with (
        as_if_killed_at_each_rename(run_copy, monkeypatch) as copies,
        create_or_resume(run_copy, source, before.config),
    ):
        pass
    assert not all((copy / "data").exists() for copy in copies)
    for copy in copies:
        with create_or_resume(copy, source, before.config) as (run, _):
            assert run.dataset.catalogue() == catalogue and not run.finished
        assert not hidden(copy)


def test_the_draft_of_another_command_is_left_in_the_folder(run_copy, shop):
    for name in (".export.abc.draft", ".data.jsonl.abc.draft"):
        (run_copy / name).mkdir()
    with create_or_resume(run_copy, shop, load_run(run_copy).config):
        pass
    assert hidden(run_copy) == [".data.jsonl.abc.draft"]
