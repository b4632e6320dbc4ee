"""Opening a run on several hosts: host 0 creates or resumes it, and the others load it."""

import contextlib
from collections.abc import Callable, Iterator

import jax

from recpilot_jax.errors import require
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.run.config import RunConfig, changes
from recpilot_jax.run.folder import Run, load_run
from recpilot_jax.run.manifest import MANIFEST
from recpilot_jax.storage.paths import Location

Opened = tuple[Run, list[str]]
"""An open run, and a message for each setting that has changed since the run was last trained."""


@contextlib.contextmanager
def on_all_hosts(
    create_or_resume: Callable[[], contextlib.AbstractContextManager[Opened]],
    folder: Location,
    config: RunConfig,
) -> Iterator[Opened]:
    """Yields the run and its changed settings on all hosts. Host 0 calls `create_or_resume`."""
    runs: list[Run] = []

    def lead() -> tuple[str, list[str]]:
        run, changed = held.enter_context(create_or_resume())
        runs.append(run)
        return (folder / MANIFEST).read_bytes().decode(), changed

    with contextlib.ExitStack() as held:
        manifest, changed = by_leader(lead)
        yield runs[0] if runs else _load_on_other_host(folder, config, manifest), changed


def _load_on_other_host(folder: Location, config: RunConfig, manifest: str) -> Run:
    host, path = f"Host {jax.process_index()}", folder / MANIFEST
    require(
        path.is_file() and path.read_bytes().decode() == manifest,
        f"{host} does not see in {folder} what host 0 wrote. The run folder must be in a bucket, "
        "or on a file system that all hosts share.",
    )
    run = load_run(folder)
    config = config.as_resumed(run.config)
    differing = "; ".join(changes(run.config, config.for_data(run.dataset)).values())
    require(not differing, f"{host} was given other settings than host 0: {differing}.")
    return run
