"""Adds a catalogue's new items to an exported model, from their text and any vectors."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("add_items")


from recpilot_jax.catalogue.text import item_text
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_bad_rows_flag, add_catalogue_flags, read_options_of
from recpilot_jax.errors import RecPilotError
from recpilot_jax.model.bundle import read_model, require_room, write_bundle
from recpilot_jax.model.catalogue_reading import with_catalogue


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("add_items", __doc__)
    add = Flags(parser)
    add.path("--model", "MODEL", "an export folder")
    add.path("--out", "MODEL", "the folder to write, which may be --model")
    add_bad_rows_flag(add)
    add_catalogue_flags(parser, required=True)
    flags = parser.parse_args(argv)

    require_room(flags.out)
    model, options = read_model(flags.model), read_options_of(flags)
    if model.text is None and model.projection is None:
        raise RecPilotError(
            f"{flags.model} cannot embed an item from its text. Train the default network with "
            "--items, on a catalogue that describes the log's items."
        )
    grown, listing = with_catalogue(model, flags.items, options, print)
    listed = listing.fields
    write_bundle(flags.out, grown)
    added = grown.item_ids[model.card.num_items : grown.card.num_items]
    others = len(listed.keys() & model.item_ids[: model.card.num_items])
    print(f"Added {len(added):,} items; {others:,} had a row already. Wrote {flags.out}")
    if left_out := len(listed) - len(added) - others:
        print(f"{left_out:,} have no vector, and were not added, since the model reads no text.")
    if back := len(model.stock.barred) - len(grown.stock.barred):
        print(f"{back:,} that were barred can be listed again.")
    if (
        added
        and model.text
        and (blank := model.text.pieces.unreadable([item_text(listed[item]) for item in added]))
    ):
        print(f"{blank:,} have no text that the model can read, and got an average item's row.")
