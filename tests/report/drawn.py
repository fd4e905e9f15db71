"""Comparisons drawn at random, with fixed or `auto` replicates, errors, scores, slices, edits,
policies and overrides."""

import random

from msgspec.structs import replace

from oloproof.engine.comparison import compare_runs
from oloproof.model.case import Attempt, Case, CaseRecord, Execution, Failure, Verdict
from oloproof.model.policy import GateOptions, Override, Policy, Rule
from oloproof.model.run import Metric, Run, SystemInfo, new_run_id

METRICS = (
    Metric("right", "rate", "right", "v1"),
    Metric("polite", "rate", "polite", "v2"),
    Metric("stars", "score", "stars", "v3", low=1, high=5),
)
RULES = (
    Rule("floor", "right", min=0.3),
    Rule("few-fail", "polite", "observed_count", max_failures=4),
    Rule("none-break", "right", "regression_count", max_regressions=0),
    Rule("stay-polite", "polite", "regression_count", max_regressions=0, block_on=()),
    Rule("margin", "right", "non_inferiority", margin=0.6, max_missing_fraction=0.5),
    Rule("stars-hold", "stars", "non_inferiority", margin=1.5, block_on=("FAIL",)),
    Rule("in-french", "right", min=0.1, scope=("language", "fr"), block_on=("FAIL",)),
    Rule("no-language-breaks", "right", "regression_count", max_regressions=0, for_each="language"),
    Rule("every-language", "polite", min=0.9, for_each="language"),
)
OVERRIDE = Override("grace", "cheaper model")


def _attempt(dice, skill, errors):
    if dice.random() < errors:
        return Attempt(Execution(failure=Failure(dice.choice(["Timeout", "Refused"]))))
    verdicts = {
        name: Verdict("passed") if dice.random() < skill else Verdict("failed", reason="wrong")
        for name in ("right", "polite")
    }
    verdicts["stars"] = Verdict("scored", round(1 + 4 * skill * dice.random(), 2))
    if dice.random() < errors:
        verdicts["polite"] = Verdict("missing", failure=Failure("NoVerdict"))
    return Attempt(Execution(f"answer {dice.random():.3f}"), verdicts)


def _confirmations(dice, skill, errors, attempts):
    """Call a case that has not passed again, until it passes or its calls run out."""
    calls = list(attempts)
    for _ in range(dice.choice([0, 2, 20, 20])):
        if not any(call.verdicts.get("right") == Verdict("passed") for call in calls):
            calls.append(_attempt(dice, skill, errors))
    return tuple(calls[len(attempts) :])


def _run(dice, skills, edited, replicates, rules, confirms=False):
    errors, auto = dice.choice([0, 0, 0.1]), replicates == "auto"
    rounds = dice.choice([1, 4]) if confirms else 6
    cases = []
    for number, skill in skills.items():
        slices = {"language": ("fr", "de", "ja")[number % 3]}
        question = f"question {number}" + (" reworded" if number in edited else "")
        case = Case(f"c{number}", question, "reference", slices)
        calls = rounds + dice.randint(0, 1) if auto else replicates
        attempts = tuple(_attempt(dice, skill, errors) for _ in range(calls))
        further = _confirmations(dice, skill, errors, attempts) if auto and confirms else ()
        record = CaseRecord(case.id, question, "ref", slices=slices, case=case)
        cases.append(replace(record, attempts=attempts, confirmations=further))
    return Run(
        cases=tuple(cases),
        metrics=METRICS,
        policy=Policy(rules),
        replicates=max(len(record.attempts) for record in cases),
        auto=auto,
        id=new_run_id(),
        project="drawn",
        created_at="2027-01-01T00:00:00Z",
        status="complete",
        system=SystemInfo("s", "1"),
    )


def draw(seed):
    """A decided comparison. One in five has no baseline."""
    dice = random.Random(seed)
    before = {n: dice.choice([1, 1, 1, 0.6, 0]) for n in range(dice.randint(6, 30))}
    moved, edits = dice.choice([0, 0.3, 0.3]), dice.choice([0, 0, 0.1])
    after = {n: dice.choice([0, 0.4, 1]) if dice.random() < moved else s for n, s in before.items()}
    after = {n: skill for n, skill in after.items() if n == 0 or dice.random() >= edits}
    after |= {100 + n: 1 for n in range(dice.choice([0, 0, 3]))}
    edited = {n for n in after if dice.random() < edits}
    replicates, chosen = dice.choice([1, 3, "auto", "auto"]), dice.sample(RULES, dice.randint(1, 3))
    rules = tuple(replace(rule, overridable=dice.random() < 0.7) for rule in chosen)
    baseline = _run(dice, before, (), replicates, rules) if seed % 5 else None
    run = _run(dice, after, edited, replicates, rules, confirms=True)
    people = {"accepted_by": dice.choice([None, "ada"]), "override": dice.choice([None, OVERRIDE])}
    return compare_runs(run, baseline, options=GateOptions(**people))
