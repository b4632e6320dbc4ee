"""RecPilot in JAX. The public interface is `__all__`, and the methods of what they return.

Bad input raises `RecPilotError`. Each function imports what it needs when it is called, so that
importing the package is quick.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from recpilot_jax.errors import RecPilotError

if TYPE_CHECKING:
    import seqio

    from recpilot_jax.data.reading.options import PrepareKeywords, ReadKeywords
    from recpilot_jax.learner.own_rewards import RewardFunction
    from recpilot_jax.model.api_types import ExampleKeywords, Json, PathName, TableSource
    from recpilot_jax.model.recommender import Recommender
    from recpilot_jax.networks import Network
    from recpilot_jax.run.fit import FittedRun
    from recpilot_jax.simulation.environment import Shop

__all__ = [
    "RecPilotError",
    "compare_runs",
    "fit",
    "forget_user",
    "load",
    "prepare_log",
    "register_seqio_task",
    "simulated_shop",
    "update_model",
]


def fit(
    log: TableSource,
    run_dir: PathName,
    *,
    items: TableSource | None = None,
    text_model: PathName | None = None,
    format: str = "default",
    gin_files: Sequence[PathName] = ("grpo.gin",),
    settings: Mapping[str, object] | None = None,
    rewards: Mapping[RewardFunction | str, float] | None = None,
    init_from: PathName | None = None,
    progress: bool = True,
    track: Sequence[str] = (),
    **options: Unpack[PrepareKeywords],
) -> FittedRun:
    """Prepares a log, then trains, tests and exports a model, as the `train` command does.

    Repeating the call resumes a stopped run, and returns at once from a finished one.

    Args:
        log: The events, by default with the columns `user`, `item`, `action` and `time`. It may
            also be a folder that `prepare_log` wrote, whose catalogue and data settings are fixed.
        run_dir: The folder for the run's checkpoints, results and exported models.
        items: The catalogue, with the columns `item` and `title`, any attributes, and optionally
            each item's vector as `embedding`.
        text_model: A pretrained sentence encoder, by its Hugging Face name or its folder, that
            makes each item's vector from its title. It needs the `embed` extra, and a catalogue
            with no `embedding` column.
        format: The name of a built-in layout of the log and the catalogue, such as `"shopify"`.
        gin_files: The gin files that configure the run. A later file overrides an earlier one.
        settings: Gin bindings with Python values, as in `{"SL_STEPS": 200}`. They override the
            gin files.
        rewards: The rewards that GRPO steers towards, each with its weight. A key is a reward
            function or a built-in reward's name, as in `{margin: 0.5, "novelty": 0.1}`.
        init_from: An exported model to warm-start from.
        progress: Whether to print the progress and the results.
        track: The experiment trackers that get the settings, metrics and results: `"wandb"`,
            `"mlflow"` or both. Each needs the extra of its name.
        **options: How to read the log (`ReadKeywords`), and how to split it (`DataKeywords`).

    Returns:
        The finished run, with its `folder`, its `results`, the tested `model`, and `final`, which
        is that model trained again on all sessions.
    """
    from recpilot_jax.data.inputs import DataInput, separate_options
    from recpilot_jax.run import fit as fitting

    named = None if format == "default" else format  # Prepared data stores its own format.
    reading, data_settings = separate_options(options, named)
    return fitting.fit(
        DataInput(log, items, reading, text_model),
        run_dir,
        gin_files=gin_files,
        settings={} if settings is None else settings,
        data_settings=data_settings,
        rewards={} if rewards is None else rewards,
        init_from=init_from,
        progress=progress,
        track=track,
    )


def update_model(
    model: PathName,
    log: TableSource,
    out: PathName,
    *,
    items: TableSource | None = None,
    format: str | None = None,
    learning_rate: float | None = None,
    accept_unusual: bool = False,
    network: type[Network] | None = None,
    progress: bool = True,
    **options: Unpack[ReadKeywords],
) -> Json:
    """Adds a log's new events to an exported model, as the `update` command does.

    Args:
        model: Yesterday's export, such as a run's `final` or the last update's `out`.
        log: The events, with the earlier days too. Those after the model's last one are new.
        out: The folder to replace, unless the gate finds a clear loss. It may be `model`.
        items: Today's catalogue. Its new items are added, and items that it lacks are barred.
        format: The name of a built-in layout. None reads the log as the training log was read, or
            failing that by the default columns.
        learning_rate: The network's learning rate. None means the command's default.
        accept_unusual: Whether to learn a day whose events are unlike those of the days before.
        network: The model's network, if it is your own.
        progress: Whether to print what the update finds and does.
        **options: How to read the log and the catalogue (`ReadKeywords`).

    Returns:
        Whether `out` was `replaced`, the numbers of `new_events`, `new_items` and `new_embeddings`,
        and the `gate`. That has its `users`, the number of `updates` that it pools, the
        `earlier_ndcg`, the `gain` with its 95% interval, and whether that `is_clear_loss`.
    """
    from recpilot_jax.data.reading.options import ReadOptions
    from recpilot_jax.storage.buckets import explained
    from recpilot_jax.storage.paths import locate
    from recpilot_jax.updating import daily

    if not all(isinstance(path, str | os.PathLike) for path in (model, out)):
        raise RecPilotError("model and out are the paths of folders.")
    rate = daily.LEARNING_RATE if learning_rate is None else learning_rate
    with explained():
        inputs = locate(model), log, locate(out), items, ReadOptions.from_keywords(options, format)
        request = daily.UpdateRequest(*inputs, rate, accept_unusual, network)
        return daily.run_update(request, print if progress else lambda _: None)


def forget_user(user: str | int, paths: Sequence[PathName]) -> Json:
    """Erases a user from the files that this package wrote, as the `forget` command does.

    Args:
        user: The user's id.
        paths: Files, folders to search, and `redis://` addresses of histories.

    Returns:
        What was `erased`, each with its `path`, `what` and `count`, the `models` whose updates will
        leave the user out, and the other files that have the id and were `left` as they are.
    """
    from recpilot_jax.forgetting.erasure import Erasure

    return Erasure(user, paths).run(lambda _: None)


def compare_runs(
    runs: Sequence[FittedRun | PathName], k: int | None = None, *, pool: bool = False
) -> list[Json]:
    """Compares the test results of finished runs that have the same test users and purchases.

    Args:
        runs: Two or more run folders, or results of `fit`. The first is the reference.
        k: The length of the lists to score, up to what the runs ranked. None means the first
            run's own.
        pool: Whether runs that differ only in their seed share a row, with their means and their
            number as `seeds`. Its interval then also covers the variation between seeds.

    Returns:
        Rows that any dataframe can take: one for each run's export, and a last one for the best
        baseline. `difference` is a row's mean gain in NDCG@k over the first run, paired by user,
        and `low` and `high` bound its 95% interval.
    """
    from recpilot_jax.evaluation import comparing
    from recpilot_jax.storage.buckets import explained
    from recpilot_jax.storage.paths import locate

    named = runs if isinstance(runs, list | tuple) else [None]
    folders: list[Any] = [getattr(run, "folder", run) for run in named]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise RecPilotError("Give a list of run folders, or of what `fit` returned.")
    with explained():
        return comparing.compare_runs([locate(folder) for folder in folders], k, pool)


def load(
    folder: PathName,
    items: TableSource | None = None,
    *,
    network: type[Network] | None = None,
    **options: Unpack[ReadKeywords],
) -> Recommender:
    """Opens an exported model.

    Args:
        folder: The export, such as a run's `export` or `final` folder, on a disk or at `gs://`.
        items: Today's catalogue. Items that it lacks are no longer listed, and `where`, `cap`
            and `boost` read its columns.
        network: The class of a network of your own. It is needed only if the export's stored
            program cannot run, and is then used to build a new one.
        **options: How to read `items` (`ReadKeywords`), where that differs from training.

    Returns:
        The model, whose methods give lists, scores and metrics.
    """
    from recpilot_jax.model.recommender import Recommender

    return Recommender(folder, items, network, **options)


def prepare_log(
    log: TableSource,
    out: PathName,
    format: str = "default",
    *,
    items: TableSource | None = None,
    text_model: PathName | None = None,
    **options: Unpack[PrepareKeywords],
) -> Json:
    """Turns a log into sessions, a split and a vocabulary, as the `prepare` command does.

    Args:
        log: The events, by default with the columns `user`, `item`, `action` and `time`.
        out: The folder to write, which `fit` can take as its log. It replaces an earlier prepared
            folder, and no other.
        format: The name of a built-in layout of the log and the catalogue, such as `"shopify"`.
        items: The catalogue, with the columns `item` and `title`, any attributes, and optionally
            each item's vector as `embedding`.
        text_model: A pretrained sentence encoder, by its Hugging Face name or its folder, that
            makes each item's vector from its title. It needs the `embed` extra, and a catalogue
            with no `embedding` column.
        **options: How to read the log (`ReadKeywords`), and how to split it (`DataKeywords`).

    Returns:
        The contents of the folder's `summary.json`: the counts of events, users, items and
        sessions, the rows that were left out and why, and any warnings.
    """
    import pydantic

    from recpilot_jax.data.config import DataConfig
    from recpilot_jax.data.inputs import DataInput, separate_options
    from recpilot_jax.data.prepare import prepare
    from recpilot_jax.storage.paths import locate

    reading, settings = separate_options(options, format)
    source = DataInput(log, items, reading, text_model).source()
    try:
        config = pydantic.TypeAdapter(DataConfig).validate_python(settings)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise RecPilotError(f"The option {fault['loc'][0]}: {fault['msg']}.") from error
    return prepare(source, locate(out), config).summary


def register_seqio_task(
    name: str, data: PathName, *, browsing_sessions: bool = True, **policy: Unpack[ExampleKeywords]
) -> seqio.Task:
    """Registers prepared data as a SeqIO Task. It needs the `seqio` extra.

    Args:
        name: The Task's name in SeqIO's registry.
        data: A folder that `prepare_log` wrote.
        browsing_sessions: Whether sessions with no purchase are training examples too.
        **policy: The fields of `PolicyConfig` that shape the examples (`ExampleKeywords`).

    Returns:
        The registered Task, in which an example is a history and the session that followed it.
    """
    from recpilot_jax.interop.seqio_task import register

    return register(name, data, browsing_sessions, dict(policy))


def simulated_shop(
    log: TableSource,
    format: str = "default",
    *,
    items: TableSource | None = None,
    users: int | None = None,
    seed: int = 0,
    page_size: int = 4,
    pages: int = 5,
    llm_url: str | None = None,
    llm_model: str | None = None,
    memory: PathName | None = None,
    item_view: Literal["text", "picture", "semantic_id"] = "text",
    shopper: Literal["fast", "shop"] = "fast",
    split: Literal["random", "time"] | None = None,
    price_column: str = "",
    **options: Unpack[ReadKeywords],
) -> Shop:
    """Makes a Gymnasium environment of shoppers fitted to a log. It needs the `simulate` extra.

    Args:
        log: The events, by default with the columns `user`, `item`, `action` and `time`.
        format: The name of a built-in layout of the log and the catalogue, such as `"shopify"`.
        items: The catalogue. Shoppers that an LLM plays need one.
        users: The number of the log's users to sample as shoppers. None takes all who have
            enough different items.
        seed: The seed of that sample and of the shoppers' choices.
        page_size: The number of items on a page.
        pages: The most pages in one visit.
        llm_url: An OpenAI-compatible server that plays the shoppers. It needs `llm_model` and
            `memory`. Without it, the shoppers are fitted to the log and run in JAX.
        llm_model: The name of the model on that server.
        memory: A file for what the LLM's shoppers remember. Use it for nothing else.
        item_view: How the LLM's shoppers see items. `"picture"` sends the addresses of the
            catalogue's pictures to the server.
        shopper: `"fast"` shoppers watch and rate items. `"shop"` shoppers buy again, fill baskets
            and spend, and cannot be played by an LLM.
        split: How the log is divided between fitting and testing. None means `"time"` for
            `"shop"` shoppers, and otherwise `"random"`.
        price_column: The column of prices, in the catalogue or else in the log.
        **options: How to read the log (`ReadKeywords`).

    Returns:
        The environment. An action is a page of items for each shopper, and an episode is a visit.
    """
    from recpilot_jax.data.reading.options import ReadOptions
    from recpilot_jax.errors.extras import import_extra

    create = import_extra("recpilot_jax.simulation.create", "simulate")
    reading = ReadOptions.from_keywords(options, format)
    visit, setting = create.Layout(page_size, pages), create.Setting(shopper, split, price_column)
    llm = llm_url, llm_model, memory
    return create.create_shop(log, reading, items, users, seed, visit, llm, item_view, setting)
