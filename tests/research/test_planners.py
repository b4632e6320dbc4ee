import argparse
import json

import pytest

from recpilot_jax.cli import research_flags
from recpilot_jax.research.budget import size_of
from recpilot_jax.research.planners import PLANNERS
from tests.research.store import brief, move
from tests.scripted_llm import HANG, Raw, completion

YES, NO = {"helps": True}, {"helps": False}
ON, ASIDE = {"another_way": False}, {"another_way": True}


def look(name):
    return move("search", f"fridge way{name}")


def both(first, second):
    return {"steps": [look(first), look(second)]}


def taken(outcome):
    """Each step's name, and that of the one before it."""
    names = ["", *(step.input[10:] or step.tool for step in outcome.tree.steps)]
    return [f"{names[step.after]}>{names[step.number]}" for step in outcome.tree.steps]


def prompts(server):
    """Each call's kind, and the steps that are anywhere in its messages."""
    texts = [(call.step, json.dumps(call.body["messages"])) for call in server.calls]
    return [f"{kind}:{''.join(n for n in 'ABCDE' if f'way{n}' in text)}" for kind, text in texts]


def test_the_flag_offers_every_planner():
    research_flags.add_research_flags(parser := argparse.ArgumentParser(), "chain", 1)
    assert [parser.parse_args([f"--planner={name}"]).planner for name in PLANNERS] == [*PLANNERS]


def test_a_chain_follows_one_path(research, llm_server):
    outcome = research("chain", look("A"), look("B"))
    assert taken(outcome) == [">A", "A>B", "B>finish"]
    assert prompts(llm_server) == ["step:", "step:A", "step:AB", "answer:AB"]
    assert outcome.partial is None


def test_breadth_first_takes_a_whole_level_and_forgets_the_losers(research, llm_server):
    outcome = research("breadth", both("A", "B"), {"best": 2}, both("C", "D"), {"best": 3})
    assert taken(outcome) == [">A", ">B", "B>C", "B>D", "C>finish"]
    expected = ["steps:", "vote:AB", "steps:B", "vote:BCD", "steps:BC", "answer:BC"]
    assert prompts(llm_server) == expected


def test_depth_first_goes_down_prunes_and_backs_up(research, llm_server):
    outcome = research("depth", both("A", "B"), YES, both("C", "D"), NO, NO, YES)
    assert taken(outcome) == [">A", "A>C", "A>D", ">B", "B>finish"]
    assert prompts(llm_server) == [
        *("steps:", "judge:A", "steps:A", "judge:AC", "judge:AD"),
        *("judge:B", "steps:B", "answer:B"),
    ]


def test_depth_first_says_when_it_pruned_everything(research):
    outcome = research("depth", both("A", "B"), NO, NO)
    assert outcome.partial == "every branch was pruned"
    assert outcome.seen == outcome.tree.steps[:1] and outcome.reply["rows"] == ["r1"]


def test_self_inspiring_keeps_the_abandoned_branch_in_every_prompt(research, llm_server):
    outcome = research("inspiring", look("A"), ASIDE, look("B"), look("C"), ON)
    assert taken(outcome) == [">A", ">B", "B>C", "C>finish"]
    expected = ["step:", "inspire:A", "step:A", "step:AB", "inspire:ABC", "step:ABC", "answer:ABC"]
    assert prompts(llm_server) == expected
    shown = llm_server.calls[-1].data["steps"]
    assert [step["step"] for step in shown if step.get("abandoned")] == [1]
    assert "Polar One" in " ".join(shown[0]["observation"])


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_bad_reply_and_a_bad_query_go_back_as_observations(research, llm_server, planner):
    bad = move("sql", "SELECT colour FROM items")
    script = {"chain": [bad], "inspiring": [ON, bad, ON]}.get(planner, [{"steps": [bad, bad]}])
    outcome = research(planner, "Sure!", move("shell", "ls"), *script)
    first, second, _ = llm_server.calls[-1].data["steps"]
    assert "broke the schema" in first["observation"][0]
    assert '"colour" not found' in second["observation"][0]
    assert outcome.reply and not outcome.partial


def test_an_invalid_vote_keeps_the_first_step_that_worked(research):
    steps = {"steps": [move("search", "!"), look("B")]}
    outcome = research("breadth", steps, {"best": 9}, {"best": 9})
    assert [step.number for step in outcome.seen] == [2, 3]


def test_it_has_to_look_before_it_may_finish(research, llm_server):
    research("chain", look("A"))
    first, second = (call.schema["properties"]["tool"]["enum"] for call in llm_server.calls[:2])
    assert second == [*first, "finish"]


def test_a_repeated_step_is_not_run_again(research):
    again = research("chain", look("A"), look("A")).tree.steps[1]
    assert again.note.startswith("Error: Step 1 did just that. Use its rows") and not again.rows


def test_a_repeated_failure_is_told_the_fix_and_its_tool_sits_out_a_step(research, llm_server):
    bad = move("sql", "SELECT title, rating FROM popularity")
    again = research("chain", bad, bad, look("A")).tree.steps[1]
    assert "did just that, and failed. popularity has only item, title, buyers" in again.note
    offered = ["sql" in call.schema["properties"]["tool"]["enum"] for call in llm_server.calls[:4]]
    assert offered == [True, True, False, True]


def test_a_model_that_only_repeats_itself_is_made_to_answer(research):
    bad = move("sql", "SELECT colour FROM items")
    outcome = research("chain", look("A"), look("A"), bad, bad)
    assert [step.failed for step in outcome.tree.steps] == [False, True, True, True, False]
    assert outcome.tree.steps[-1].tool == "finish" and outcome.reply["rows"] == ["r1"]


@pytest.mark.parametrize("planner", PLANNERS)
def test_every_planner_stops_at_its_steps_and_still_answers(research, llm_server, planner):
    def endless(call):
        step, other = look(len(llm_server.calls)), look(-len(llm_server.calls))
        replies = {"step": step, "steps": {"steps": [step, other]}, "vote": {"best": 1}}
        return (replies | {"judge": YES, "inspire": ASIDE}).get(call.step) or brief(call)

    llm_server.answer = endless
    outcome = research(planner, steps=3)
    assert (len(outcome.tree.steps), outcome.partial) == (3, "the budget of 3 steps was spent")
    assert outcome.reply


@pytest.mark.parametrize("counts", [True, False])
def test_the_tokens_are_kept_within_their_budget(research, llm_server, counts):
    def reply(call):
        said = completion(json.dumps(look(len(sizes)) if call.step == "step" else brief(call)))
        sizes.append(size_of(call.body["messages"]))
        said.body["usage"] = {"prompt_tokens": sizes[-1]} if counts else None
        return said

    sizes, llm_server.answer = [], reply
    outcome = research("chain", tokens=6000)
    assert outcome.partial == "the budget of 6,000 tokens was spent"
    assert outcome.reply and 3000 < sum(sizes) <= 6000


def test_with_no_tokens_for_an_answer_there_is_no_call(research, llm_server):
    outcome = research("chain", tokens=10)
    assert (outcome.reply, llm_server.calls) == (None, [])
    assert "10 tokens" in outcome.partial


def test_a_hang_spends_the_time_and_the_rest_is_kept_for_the_answer(research):
    outcome = research("chain", look("A"), HANG, seconds=4)
    assert (outcome.partial, outcome.failure) == ("the budget of 4 s was spent", None)
    assert outcome.reply["rows"] == ["r1"]


def test_a_server_that_goes_down_leaves_what_was_found(research, llm_server):
    outcome = research("chain", look("A"), Raw(500))
    assert "answered 500" in outcome.failure
    assert outcome.seen[0].rows and len(llm_server.calls) == 2


def test_old_steps_are_summarised_to_fit_and_the_abandoned_first(research, llm_server):
    def long(name):
        return move("sql", f"SELECT 'way{name}' AS way, repeat('word ', 75) AS text FROM range(3)")

    script = long("A"), ON, long("B"), ASIDE, long("C"), long("D")
    llm_server.answer = lambda call: ON if call.step == "inspire" else brief(call)
    outcome = research("inspiring", *script, context=2300)
    shortened = [call.data["step"] for call in llm_server.calls if call.step == "shorten"]
    assert shortened[0] == 2 and outcome.tree.steps[3].summary is None
    assert llm_server.calls[-1].data["steps"][1]["summary"] == "In short."
    for call in llm_server.calls:
        assert size_of(call.body["messages"]) + call.body["max_tokens"] <= 2300


def test_the_summariser_reads_in_parts_and_keeps_the_rows_that_it_cites(research, llm_server):
    def summary(call):
        if call.step != "summary":
            return brief(call)
        return {"summary": "Words.", "rows": [call.data["rows"][0].partition(":")[0]]}

    llm_server.answer = summary
    query = "SELECT repeat('word ', 60) AS text FROM range(500)"
    step = research("chain", move("summarise", query)).tree.steps[0]
    parts = [call.data["rows"] for call in llm_server.calls if call.step == "summary"]
    assert list(step.rows) == [part[0].partition(":")[0] for part in parts]
    read = sum(map(len, parts))
    assert step.note == f"Words. Words. Words. Rows after the first {read} were left out."
