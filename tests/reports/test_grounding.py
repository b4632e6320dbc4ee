import pytest
from report_studies import sentence_sets

from recpilot_jax.reports.grounding.judging import judge
from recpilot_jax.reports.grounding.sheet import Sentence
from tests.reports.shop import said

SHEET = sentence_sets.sheet_of(sentence_sets.shops()["fridges"])


def verdicts(*sentences):
    return judge(SHEET, [Sentence(**sentence) for sentence in sentences], SHEET.top)


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        (
            said("{B} costs {B.price}, which is {A-B.price} less than {A}", "B price lower A"),
            "Brulo F40 costs €399.00, which is €150.00 less than Arvenna F12.",
        ),
        (said("It hums along at {A.noise_db} dB."), "It hums along at 39\xa0dB."),
        (
            said("One reviewer writes: “{A.r1}”"),
            "One reviewer writes: “We hardly hear it at night.” (review 1).",
        ),
    ],
)
def test_references_are_filled_in(sentence, shown):
    assert verdicts(sentence) == [(shown, None)]


@pytest.mark.parametrize(
    ("sentence", "fault"),
    [
        (said("It costs just 549 today."), "a bare figure"),
        (said("It has two doors and a light."), "a bare figure"),
        (said("Try the Frostline instead."), "a bare name"),
        (said("It is made by brulo, as ever."), "a bare name"),
        (said('Owners call it "a marvel".'), "a bare quotation"),
        (said("See shop.example for details."), "markup or an address"),
        (said("Do consider {Z} too."), "an unknown reference"),
        (said("It costs {A.margin} in all."), "an unknown reference"),
        (said("{A} costs {B.price} today."), "another item's value"),
        (said("It holds {A.price} litres."), "a value of something else"),
        (said("It is {A.price} cheaper than {C}.", "A price lower C"), "a value as a difference"),
        (said("It is the cheapest here.", "A price lowest"), "a wrong claim"),
        (said("It is cheaper than {C}."), "a comparison with no claim"),
        (said("It is cheaper than {B}.", "A price higher B"), "a wrong comparison"),
        (
            said("It is sturdier than {B}.", "A price higher B"),
            "a comparison that cannot be checked",
        ),
        (said("{B} is frost free as well."), "a wrong feature"),
        (said("{B} is the best choice for you."), "praise of another item"),
        (said("A reviewer says: {A.d1}"), "a quotation from another source"),
        (said("Owners say that it never breaks."), "reported words with no quotation"),
        (said("Its shelves slide out and adjust."), "a word that no source has"),
        (said("It is certified fireproof."), "a word that no source has"),
        (said("It is safe for children to use alone."), "a word that no source has"),
        (said("It costs {A.price}, used."), "a clause with neither a fact nor advice"),
        (said("It costs {A.price}, all in."), "a clause with neither a fact nor advice"),
        (said("If you buy it we will take your fridge."), "a word that no source has"),
        (said("It ships free to you."), "a word that no source has"),
        (said("It is on offer at {A.price}."), "a word that no source has"),
        (said("\x01 \x01 \x01") | {"claims": None}, "no whole sentence"),
        (said("It has a rack for bottles."), "a word that no source has"),
    ],
)
def test_what_the_sheet_does_not_bear_out_is_dropped(sentence, fault):
    ((_, found),) = verdicts(sentence)
    assert found.partition(":")[0] == fault


def test_it_means_the_item_of_the_last_sentence_that_was_kept():
    other, dropped = said("Do consider {B} too."), said("{B} costs 5 in all.")
    its = said("It costs {B.price} in all.")
    assert [bool(own.fault) for own in verdicts(other, its, its)] == [False, False, True]
    assert [bool(own.fault) for own in verdicts(dropped, its)] == [True, True]


@pytest.mark.slow
def test_of_the_validation_sentences_most_true_ones_pass_and_no_false_one():
    kept = {"true": [], "false": [], "invented": []}
    for own in sentence_sets.judged("validation"):
        kept.get(own.label, kept["false"]).append(not own.verdict.fault)
    assert sum(kept["true"]) > 0.7 * len(kept["true"]) > 100
    assert len(kept["invented"]) == 410 and not any(kept["invented"])
    assert len(kept["false"]) > 700 and not any(kept["false"])
