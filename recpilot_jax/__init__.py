"""RecPilot in JAX. The public interface is `__all__`, and the methods of what they return.

Each function imports what it needs when it is called, so that importing the package is quick.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recpilot_jax.errors import RecPilotError

if TYPE_CHECKING:
    from recpilot_jax.model.recommender import Recommender
    from recpilot_jax.run.fit import FittedRun
    from recpilot_jax.simulation.environment import Shop

__all__ = [
    "RecPilotError",
    "compare_runs",
    "fit",
    "load",
    "prepare_log",
    "register_seqio_task",
    "simulated_shop",
]


def fit(
    log: Any,
    run_dir: str | os.PathLike[str],
    *,
    items: Any = None,
    format: str = "default",
    gin_files: Sequence[str | os.PathLike[str]] = ("grpo.gin",),
    settings: Mapping[str, Any] | None = None,
    rewards: Mapping[Callable[..., Any] | str, float] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> "FittedRun":
    """Prepares, trains, tests and exports as the `train` command does. The same call resumes.

    The log, the catalogue and the options are as for `prepare_log`, and the log may also be a
    prepared folder. `settings` are gin bindings with Python values, as in `{"SL_STEPS": 200}`.
    `rewards` gives a weight to each of your own reward functions, or to a ready-made one's name.
    """
    from recpilot_jax.data.inputs import DataInput, separate_options
    from recpilot_jax.run import fit as fitting

    named = None if format == "default" else format  # Prepared data knows its own.
    reading, data_settings = separate_options(options, named)
    return fitting.fit(
        DataInput(log, items, reading),
        run_dir,
        gin_files=gin_files,
        settings={} if settings is None else settings,
        data_settings=data_settings,
        rewards={} if rewards is None else rewards,
        init_from=init_from,
        progress=progress,
    )


def compare_runs(
    runs: "Sequence[FittedRun | str | os.PathLike[str]]", k: int | None = None
) -> list[dict[str, Any]]:
    """Puts finished runs that share a test side by side, as rows that a dataframe can take.

    There is a row for each run's export, and a last one for the best baseline. `difference`, `low`
    and `high` are a row's gain in NDCG@k over the first, user by user, with its 95% interval.
    """
    from recpilot_jax.evaluation import comparing
    from recpilot_jax.storage.buckets import explained
    from recpilot_jax.storage.paths import locate

    named = runs if isinstance(runs, list | tuple) else [None]
    folders: list[Any] = [getattr(run, "folder", run) for run in named]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise RecPilotError("Give a list of run folders, or of what `fit` returned.")
    with explained():
        return comparing.compare_runs([locate(folder) for folder in folders], k)


def load(folder: str | os.PathLike[str], items: Any = None, **options: Any) -> "Recommender":
    """Opens an exported model, on a disk or at gs://.

    `items` is the catalogue that `where` and `cap` read. It and its options are as for `fit`.
    """
    from recpilot_jax.model.recommender import Recommender

    return Recommender(folder, items, **options)


def prepare_log(
    log: Any,
    out: str | os.PathLike[str],
    format: str = "default",
    *,
    items: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Does what the `prepare` command does, and returns the summary.

    `log` and `items` are each a path, a glob, `tfds:NAME`, or a pandas, Polars or Arrow table.
    The options are the command's other flags, with dicts for the mappings, and the fields of
    `DataConfig`, such as `min_item_events`.
    """
    import pydantic

    from recpilot_jax.data.config import DataConfig
    from recpilot_jax.data.inputs import DataInput, separate_options
    from recpilot_jax.data.prepare import prepare
    from recpilot_jax.storage.paths import locate

    reading, settings = separate_options(options, format)
    source = DataInput(log, items, reading).source()
    try:
        config = pydantic.TypeAdapter(DataConfig).validate_python(settings)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise RecPilotError(f"The option {fault['loc'][0]}: {fault['msg']}.") from error
    return prepare(source, locate(out), config).summary


def register_seqio_task(
    name: str, data: str | os.PathLike[str], *, browsing_sessions: bool = True, **policy: Any
) -> Any:
    """Registers prepared data as a SeqIO Task, and returns it. It needs the `seqio` extra.

    `policy` takes the fields of `PolicyConfig`, such as `history_length`.
    """
    from recpilot_jax.interop.seqio_task import register

    return register(name, data, browsing_sessions, policy)


def simulated_shop(
    log: Any,
    format: str = "default",
    *,
    items: Any = None,
    users: int | None = None,
    seed: int = 0,
    page_size: int = 4,
    pages: int = 5,
    llm_url: str | None = None,
    llm_model: str | None = None,
    memory: str | os.PathLike[str] | None = None,
    item_view: str = "text",
    shopper: str = "fast",
    split: str | None = None,
    price_column: str = "",
    **options: Any,
) -> "Shop":
    """Makes a Gymnasium environment of shoppers from a log. It needs the `simulate` extra.

    The log, the catalogue and the options for reading them are as for `prepare_log`. With an LLM,
    `memory` is a file of their own for what the shoppers remember, and `item_view` is how they
    see items: "text", "picture" or "semantic_id". `shopper`, `split` and `price_column` are as
    for the `simulate` command.
    """
    from recpilot_jax.data.reading.formats import named_format
    from recpilot_jax.errors.extras import import_extra

    create = import_extra("recpilot_jax.simulation.create", "simulate")
    layout, visit = named_format(format).with_options(**options), create.Layout(page_size, pages)
    llm, setting = (llm_url, llm_model, memory), create.Setting(shopper, split, price_column)
    return create.create_shop(log, layout, items, users, seed, visit, llm, item_view, setting)
