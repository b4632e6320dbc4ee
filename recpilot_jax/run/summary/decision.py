"""The sentences that a run's results lead with: what is exported, and is it worth serving."""

from typing import Any

from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.run.summary.labels import REWARDS, change_label, gain_label, method_label

Results = dict[str, Any]


def choice_sentence(best: str, validation: dict[str, Results], why_last: str | None) -> str:
    """Says which checkpoint is exported, and why."""
    score = validation[best]["ndcg@10"]
    chosen = f"The checkpoint for export is {STAGE_NAMES[best]} step {validation[best]['step']:,}"
    if score is None:
        return f"{chosen}, the last. It was trained on every session, so it has not been tested."
    rivals = "".join(
        f", against {found['ndcg@10']:.4f} for {STAGE_NAMES[stage]} step {found['step']:,}"
        for stage, found in validation.items()
        if stage != best
    )
    if why_last == "same_list":
        return f"{chosen}, the last. Its list has a validation NDCG@10 of {score:.4f}."
    if why_last == "grpo":
        reason = "the last, since accuracy alone would not choose it. Its validation NDCG@10 is"
    elif why_last:
        reason = "because it is the last and RunConfig.keeps is 'last'. Its validation NDCG@10 is"
    else:
        reason = "because it had the best validation NDCG@10:"
    return f"{chosen}, {reason} {score:.4f}{rivals}."


def export_sentence(results: Results) -> str:
    """Does what `choice_sentence` does, from the results of any release."""
    why_last = results.get("why_last") or ("last" if results.get("keeps") == "last" else None)
    return choice_sentence(results["best"], results["validation"], why_last)


def deciding_lead(results: Results) -> tuple[int, Results]:
    """Returns K, and the export's gain in NDCG@K over the best baseline."""
    if "protocol" not in results:  # Results of the first release are all at 10.
        return 10, results["paired"][0]
    k = results["protocol"]["k"]
    return k, results["leads"][f"ndcg@{k}"]


def verdict(results: Results) -> str:
    """Says whether the export clearly beats the best baseline, by the paired 95% interval."""
    _, lead = deciding_lead(results)
    rival = f"the best baseline, {method_label(lead['against'])}"
    if is_clearly_worse(results):
        return f"The exported model is clearly worse than {rival}."
    if leak_sentence(results):
        return f"A test that may have been learnt cannot compare the exported model with {rival}."
    if lead["low"] > 0:
        return f"The exported model clearly beats {rival}."
    return f"The test cannot tell the exported model from {rival}."


def is_clearly_worse(results: Results) -> bool:
    return bool(results["test"]) and deciding_lead(results)[1]["high"] < 0


def leak_sentence(results: Results) -> str:
    """Says how much of the test the model of `--init_from` learnt, or nothing if it learnt none."""
    if not results["carried_on"]:
        return ""
    if (count := results.get("learnt_before")) is None:
        return "This run started from a model that does not say whether it learnt the test."
    if not count["purchases"]:
        return ""
    return (
        f"This run started from a model that was trained on {'up to ' * (not count['exact'])}"
        f"{count['purchases']:,} of the test's {count['of']:,} purchases, so the scores are too "
        "high. For a fair test, start from a model that was trained on earlier events."
    )


def refit_sentence(check: Results) -> str:
    """Says how the refit compares with the export, on a test that only the refit has learnt."""
    gain = f"On the test, which it has learnt, the refit's gain in NDCG is {gain_label(check)}."
    is_worse = check["high"] < 0
    return gain + " That is a clear loss, so `final` is the tested model itself." * is_worse


def visitors_sentence(part: Results, are_new: bool) -> str:
    """Says which of the main test's users a table is of."""
    who = "new visitors, who have no history" if are_new else "returning users"
    return f"The test's {part['users']:,} {who}. Gains have paired 95% intervals."


def evidence(results: Results) -> str:
    """Gives the figures that the verdict rests on."""
    k, lead = deciding_lead(results)
    ours, theirs = (results["test"][x][f"ndcg@{k}"] for x in (results["best"], lead["against"]))
    return (
        f"Its test NDCG@{k} is {ours:.4f} against {theirs:.4f}. User by user, the gain and its 95% "
        f"interval are {gain_label(lead)}."
    )


def grpo_sentence(results: Results) -> str:
    """Says what GRPO did to the test score, or nothing if there was no such stage."""
    for pair in results["paired"]:
        if pair["against"] == "sl" and results.get("grpo_keeps_the_list"):
            return "GRPO trained the decoder alone, so its list is the supervised one."
        if pair["against"] == "sl" and not reward_sentences(results):
            noise = ", which is within the noise" if pair["low"] <= 0 <= pair["high"] else ""
            return f"GRPO's gain over supervised in test NDCG@10 is {gain_label(pair)}{noise}."
    return ""


def training_sentences(results: Results) -> list[str]:
    """Says why each stage ended, and whether it was still improving."""
    sentences = []
    for stage in (stage for stage in STAGE_NAMES if stage in results.get("training", ())):
        ending, macro = results["training"][stage], f"{stage.upper()}_STEPS"
        ended = {
            "steps": "ran all of its {:,} steps",
            "patience": "ended early at step {:,}, when SupervisedConfig.patience ran out",
            "stop": "was stopped at step {:,}",
        }[ending["ended_by"]].format(ending["steps"])
        trend = {
            True: f" It was still improving: its last validation was its best, so more {macro} "
            "may help.",
            False: " It was no longer improving: an earlier validation was at least as high.",
            None: " It had too few validations to show whether it was still improving.",
        }[ending["still_improving"]]
        is_by_accuracy = stage == "sl" or results.get("why_last") not in ("grpo", "same_list")
        sentences.append(f"The {STAGE_NAMES[stage]} stage {ended}.{trend * is_by_accuracy}")
    return sentences


def grpo_sentences(results: Results) -> list[str]:
    """Says all that GRPO changed on the test."""
    sentences = grpo_sentence(results), sessions_sentence(results), *reward_sentences(results)
    return list(filter(None, sentences))


def clear_winners(results: Results) -> dict[str, str]:
    """Returns, for each metric with a clear lead, the export or the baseline that has it."""
    return {
        metric: results["best"] if lead["low"] > 0 else lead["against"]
        for metric, lead in results["leads"].items()
        if lead["high"] < 0 or (lead["low"] > 0 and not leak_sentence(results))
    }


def new_items_sentence(new: Results) -> str:
    """Says what the test of lists of only new items holds, or why there is none."""
    if "left_out" in new:
        return f"Lists of only new items are not tested: {new['left_out']}."
    return (
        f"Lists with no item of the user's history, for the {new['users']:,} users who bought "
        "something new, scored on those purchases alone. Gains have paired 95% intervals."
    )


def before_checkout_sentence(live: Results) -> str:
    """Says what the test within sessions holds, or why there is none."""
    if "left_out" in live:
        return f"There is no separate test just before checkout: {live['left_out']}."
    return (
        f"Lists just before checkout (in_session), for the {live['users']:,} users whose test "
        "session has steps before its first purchase. Gains have paired 95% intervals."
    )


def protocol_sentence(results: Results) -> str:
    """Says who was tested, what the lists could name, and how many users had no history."""
    protocol = results.get("protocol", {})
    ranked = "All items are ranked, those of the user's history too."
    if protocol.get("deny_seen"):
        ranked = "Items of the user's history are not ranked, so buying one again counts as a miss."
    if protocol.get("in_session"):
        ranked = f"Each session is asked about just before its first purchase. {ranked}"
    if (everyone := protocol.get("users_held_out", 0)) > results["test_users"]:
        ranked = f"They are a random sample of the {everyone:,} who were held out. {ranked}"
    new = protocol.get("users_without_history")
    return f"{ranked} {new:,} of the users have no history." if new else ranked


def reward_sentences(results: Results) -> list[str]:
    """Says what each of the user's rewards gained on the test, and what that cost in accuracy."""
    sentences, baskets = [], results.get("baskets")
    for name, found in results.get("rewards", {}).items():
        if name not in REWARDS:
            place = "lists" if found["on"] == "lists" else "sampled sessions"
            sentences.append(f"On the test users' {place}, {name} {change_label(found)}.")
    if sentences:
        (pair,) = (pair for pair in results["paired"] if pair["against"] == "sl")
        scores = {stage: results["test"][stage]["ndcg@10"] for stage in STAGE_NAMES}
        cost = f"The cost in accuracy: NDCG@10 {change_label(scores | {'gain': pair})}"
        also = f", and the suggested basket's F1 {change_label(baskets['f1'])}" if baskets else ""
        sentences.append(f"{cost}{also}.")
    return sentences


def sessions_sentence(results: Results) -> str:
    """Says what GRPO did to the sampled sessions, or nothing if there was no such stage."""
    if "grpo" not in (found := results["trajectories"]):
        return ""
    sl, grpo, real = found["sl"], found["grpo"], found["real"]
    return (
        f"After GRPO, {grpo['ends_in_real_purchase']:.1%} of sampled sessions end in a real "
        f"purchase, against {sl['ends_in_real_purchase']:.1%} before. They have "
        f"{grpo['steps']:.1f} steps where real ones have {real['steps']:.1f}, and "
        f"{grpo['distinct_endings']:.0%} of a user's endings differ."
    )
