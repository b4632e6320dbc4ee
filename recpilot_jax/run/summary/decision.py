"""The sentences of a run's summary: which checkpoint is exported, and how it did on the test."""

from typing import Any

from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.progress import HIT_RATE
from recpilot_jax.run.summary import labels
from recpilot_jax.run.summary.labels import REWARDS, change_label, gain_label, method_label

Results = dict[str, Any]
SUBTESTS = {
    "new_visitors": ("New visitors", "The test's {:,} new visitors, who have no history"),
    "returning_users": ("Returning users", "The test's {:,} returning users"),
    "new_items": (
        "Lists of only new items",
        "Lists with no item of the user's history, for the {:,} users who bought something new, "
        "scored on those purchases alone",
    ),
    "before_checkout": (
        "Lists just before checkout",
        "Lists just before checkout (in_session), for the {:,} users whose test session has steps "
        "before its first purchase",
    ),
}
"""The name and description of each test besides the main one, by its key in the results."""


def choice_sentence(
    best: str, validation: dict[str, Results], why_last: str | None, same_list: bool = False
) -> str:
    """Says which checkpoint is exported, and why. With `same_list`, GRPO left the list alone."""
    score = validation[best]["ndcg@10"]
    chosen = f"The checkpoint for export is {STAGE_NAMES[best]} step {validation[best]['step']:,}"
    if score is None:
        return f"{chosen}, the last. It was trained on every session, so it has not been tested."
    others = "".join(
        f", against {found['ndcg@10']:.4f} for {STAGE_NAMES[stage]} step {found['step']:,}"
        for stage, found in validation.items()
        if stage != best
    )
    if why_last == "same_list":
        return f"{chosen}, the last. Its list has a validation NDCG@10 of {score:.4f}."
    if not why_last and HIT_RATE in validation.get("grpo", ()):
        sl, grpo = validation["sl"], validation["grpo"]
        if same_list or grpo[HIT_RATE] < sl[HIT_RATE]:
            return (
                f"{chosen}. On validation, {grpo[HIT_RATE]:.1%} of the sessions of GRPO's best "
                f"checkpoint end in a real purchase, against {sl[HIT_RATE]:.1%} of the supervised "
                f"one's. The export's list has a validation NDCG@10 of {score:.4f}."
            )
    if why_last == "grpo":
        reason = "the last, since accuracy alone would not choose it. Its validation NDCG@10 is"
    elif why_last:
        reason = "because it is the last and RunConfig.keeps is 'last'. Its validation NDCG@10 is"
    else:
        reason = "because it had the best validation NDCG@10:"
    return f"{chosen}, {reason} {score:.4f}{others}."


def export_sentence(results: Results) -> str:
    """Says which checkpoint is exported and why, from the contents of `results.json`."""
    same_list = results.get("grpo_keeps_the_list", False)
    return choice_sentence(results["best"], results["validation"], results["why_last"], same_list)


def deciding_lead(results: Results) -> tuple[int, Results]:
    """Returns the run's cutoff K, and the exported model's NDCG@K gain over the best baseline."""
    k = results["protocol"]["k"]
    return k, results["leads"][f"ndcg@{k}"]


def verdict(results: Results) -> str:
    """Says whether the export clearly beats the best baseline, by the paired 95% interval."""
    _, lead = deciding_lead(results)
    baseline = f"the best baseline, {method_label(lead['against'])}"
    if is_clearly_worse(results):
        return f"The exported model is clearly worse than {baseline}."
    if leak_sentence(results):
        return f"The test may have leaked, so it cannot compare the exported model with {baseline}."
    if lead["low"] > 0:
        return f"The exported model clearly beats {baseline}."
    return f"The test cannot tell the exported model from {baseline}."


def advice(results: Results) -> str:
    """Says what to do with the run's model, which `verdict` gives the reason for."""
    if not results["test"]:
        return "Serve this model only if a run with a test has done well on this log."
    _, lead = deciding_lead(results)
    baseline = method_label(lead["against"])
    if is_clearly_worse(results):
        return f"Do not serve this model. Keep the baseline, {baseline}."
    if leak_sentence(results):
        return "Test this model fairly before you serve it."
    if lead["low"] > 0:
        return "Serve this model."
    return f"Serve this model only in an A/B test against the baseline, {baseline}."


def is_clearly_worse(results: Results) -> bool:
    return bool(results["test"]) and deciding_lead(results)[1]["high"] < 0


def leak_sentence(results: Results) -> str:
    """Warns if the model of `--init_from` was trained on test purchases, or else returns ""."""
    if not results["carried_on"]:
        return ""
    if (count := results.get("learnt_before")) is None:
        return "This run started from a model that does not say whether it trained on the test."
    if not count["purchases"]:
        return ""
    return (
        f"This run started from a model that was trained on {'up to ' * (not count['exact'])}"
        f"{count['purchases']:,} of the test's {count['of']:,} purchases, so the scores are too "
        "high. For a fair test, start from a model that was trained on earlier events."
    )


def refit_sentence(check: Results) -> str:
    """Compares the refit on all sessions with the tested model, on the test that it trained on."""
    gain = f"On the test, which it trained on, the refit's gain in NDCG is {gain_label(check)}."
    is_worse = check["high"] < 0
    return gain + " That is a clear loss, so `final` is the tested model itself." * is_worse


def evidence(results: Results) -> str:
    """States the test NDCG of the exported model and of the best baseline, and their difference."""
    k, lead = deciding_lead(results)
    ours, theirs = (results["test"][x][f"ndcg@{k}"] for x in (results["best"], lead["against"]))
    return (
        f"Its test NDCG@{k} is {ours:.4f} against {theirs:.4f}. User by user, the gain and its 95% "
        f"interval are {gain_label(lead)}."
    )


def training_sentences(results: Results) -> list[str]:
    """Says why supervised training and GRPO ended, and whether each was still improving."""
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
        is_by_accuracy = stage == "sl" or results["why_last"] not in ("grpo", "same_list")
        sentences.append(f"The {STAGE_NAMES[stage]} stage {ended}.{trend * is_by_accuracy}")
    return sentences


def clear_winners(results: Results) -> dict[str, str]:
    """Returns, for each metric with a significant gap, who wins: the model or the best baseline."""
    return {
        metric: results["best"] if lead["low"] > 0 else lead["against"]
        for metric, lead in results["leads"].items()
        if lead["high"] < 0 or (lead["low"] > 0 and not leak_sentence(results))
    }


def subtest_sentence(name: str, found: Results) -> str:
    """Describes a secondary test, such as that on new visitors, or says why it was skipped."""
    subject, description = SUBTESTS[name]
    if "left_out" in found:
        return f"{subject} are not tested: {found['left_out']}."
    return f"{description.format(found['users'])}. Gains have paired 95% intervals."


def protocol_sentence(results: Results) -> str:
    """Says which users were tested, which items were ranked, and how many had no history."""
    protocol = results.get("protocol", {})
    ranked = "All items are ranked, those of the user's history too."
    if protocol.get("deny_seen"):
        ranked = "Items of the user's history are not ranked, so buying one again counts as a miss."
    if protocol.get("in_session"):
        ranked = f"Each list is made just before its session's first purchase. {ranked}"
    if (everyone := protocol.get("users_held_out", 0)) > results["test_users"]:
        ranked = f"They are a random sample of the {everyone:,} who were held out. {ranked}"
    new = protocol.get("users_without_history")
    return f"{ranked} {new:,} of the users have no history." if new else ranked


def grpo_sentences(results: Results) -> list[str]:
    """Says what GRPO changed on the test: accuracy, the sampled sessions and custom rewards."""
    if "grpo" not in (sessions := results["trajectories"]):
        return []
    ndcg = labels.ndcg_change(results)
    custom = {name: x for name, x in results.get("rewards", {}).items() if name not in REWARDS}
    sentences = []
    if results.get("grpo_keeps_the_list"):
        sentences.append("GRPO trained the decoder alone, so its list is the supervised one.")
    elif not custom:
        gain = ndcg["gain"]
        made = "clearly worse" if gain["high"] < 0 else "clearly better" if gain["low"] > 0 else ""
        sentences.append(
            f"GRPO made the list {made or 'neither clearly better nor worse'}: test NDCG@10 "
            f"changed by {gain_label(gain)}."
        )
    sl, grpo, real = sessions["sl"], sessions["grpo"], sessions["real"]
    before, after = sl["ends_in_real_purchase"], grpo["ends_in_real_purchase"]
    sentences.append(
        f"After GRPO, {after:.1%} of sampled sessions end in a real purchase, "
        f"{'a loss from' if after < before else 'against'} {before:.1%} before. They have "
        f"{grpo['steps']:.1f} steps where real ones have {real['steps']:.1f}, and "
        f"{grpo['distinct_endings']:.0%} of the last items of a user's samples are distinct."
    )
    for name, found in custom.items():
        place = "lists" if found["on"] == "lists" else "sampled sessions"
        sentences.append(f"On the test users' {place}, {name} {change_label(found)}.")
    if custom:
        cost = f"The cost in accuracy: NDCG@10 {change_label(ndcg)}"
        if baskets := results.get("baskets"):
            cost += f", and the suggested basket's F1 {change_label(baskets['f1'])}"
        sentences.append(f"{cost}.")
    return sentences
