import duckdb
import pytest

from recpilot_jax import RecPilotError, infer
from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.simulation.shoppers.item_views import item_view
from recpilot_jax.simulation.world_reading import read_world
from tests.fixtures import refusal


def rows_of(path):
    return duckdb.sql(f"FROM '{path}'").fetchall()


def test_infer_writes_the_loaded_models_table_and_may_replace_it(
    model, finished_run, tmp_path, capsys
):
    flags = [f"--model={finished_run}/export", f"--out={tmp_path}/ids.parquet", "--semantic_ids"]
    infer.main(flags)
    infer.main(flags)
    table = model.semantic_ids()
    assert list(table) == ["item", "semantic_id", "codes", "suffix", "version"]
    assert rows_of(tmp_path / "ids.parquet") == list(table.itertuples(index=False, name=None))
    assert list(table.item) == list(model.item_vectors().item) and table.semantic_id.is_unique
    assert (~table.codes.map(tuple).duplicated(keep=False)).mean() >= 0.95
    assert "Items with a semantic id of their own: " in capsys.readouterr().out
    assert "--k does not go with --semantic_ids" in refusal(infer, *flags, "--k=3")


def test_a_simulation_shows_the_models_ids_and_text_for_other_items(
    model, finished_run, shop, tmp_path
):
    items = tmp_path / "items.csv"
    items.write_text("item,title\n0100,Fridge\nnew,A new kettle\n")
    world = read_world(shop.log, LogFormat(), read_attributes(items, LogFormat()), 0)
    view, table = item_view("semantic_id", world, finished_run / "export"), model.semantic_ids()
    known = table[table.item.isin(world.item_ids)].iloc[0]
    texts, _ = view.show([world.item_numbers[known["item"]], world.item_numbers["new"]])
    assert list(texts.values()) == [known.semantic_id, "A new kettle"]
    assert (view.tally.shown, view.tally.shown_as_text) == (2, 1)
    assert view.tally.items_as_text == len(set(world.item_ids) - set(table.item))
    view.publish(tmp_path, print)
    assert [row[1] for row in rows_of(tmp_path / "semantic_ids.parquet")] == list(table.semantic_id)

    (tmp_path / "log.csv").write_text("user,item,action,time\nu,other,purchase,1700000000\n")
    with pytest.raises(RecPilotError, match="a vector for no item of the log"):
        unknown = read_world(tmp_path / "log.csv", LogFormat(), None, 0)
        item_view("semantic_id", unknown, finished_run / "export")
