"""List how one suite differs from another, and which differences weaken the measure."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from oloproof import features
from oloproof.model.policy import Rule
from oloproof.model.run import Change, Metric, SuiteDefinition

_SYSTEM_ALLOWANCES = ("timeout_s", "http.retries", "http.max_reply_bytes")
_SYSTEM_CHECKS = ("http.version_path", "http.ready_path", "http.after")

# How each of a rule's settings bears on how easily it passes.
_HIGHER_IS_LOOSER = (
    *("max", "margin", "relative_margin", "max_failures", "max_regressions"),
    *("max_missing_fraction", "overridable"),
)
_HIGHER_IS_STRICTER = (
    *("min", "confidence_level", "min_judge_agreement"),
    *("requires_manual_review", "require_validated_evaluators"),
)
_STRICTER_CHOICE = {"judge_bias": "interval", "about": "traffic", "against": "best"}
_CAUTION = (
    *("confidence_level", "difference_method", "about"),
    *("min_judge_agreement", "judge_bias", "require_validated_evaluators"),
)
_NOT_COMPARED = ("id", "place", "warn_on", "inference")


def suite_changes(old: SuiteDefinition, new: SuiteDefinition) -> tuple[Change, ...]:
    finders = _settings, _system, _rules, _evaluators, _cases
    return tuple(change for find in finders for change in find(old, new))


def _settings(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    # With less evidence, a rule that passes when it is unsure is easier to pass.
    rewards_doubt = any(rule.passes_when_unsure for rule in new.policy.rules)
    if new.policy.early_stopping != old.policy.early_stopping:
        hides = new.policy.early_stopping and rewards_doubt
        detail = "on" if new.policy.early_stopping else "off"
        yield Change("setting", "early_stopping", "edited", hides, detail)
    before, after = ("auto" if suite.auto else suite.replicates for suite in (old, new))
    if before != after:
        if new.auto:
            # Under `auto`, a break that is not confirmed no longer counts.
            counts_breaks = any(rule.kind == "regression_count" for rule in old.policy.rules)
            easier = counts_breaks or old.replicates > 1
        else:
            easier = old.auto or new.replicates < old.replicates
        yield Change("setting", "replicates", "edited", easier, f"{before} → {after}")
    for key in ("calls", "tokens"):
        was, now = getattr(old.budget, key), getattr(new.budget, key)
        if was != now:
            lowered = now is not None and (was is None or now < was)
            detail = f"{was or 'unset'} → {now or 'unset'}"
            yield Change("setting", f"budget.{key}", "edited", lowered and rewards_doubt, detail)
    if new.paths != old.paths:
        excludes = any(glob.startswith("!") for glob in new.paths)
        covers_old = bool(old.paths) and set(new.paths) >= set(old.paths) and not excludes
        detail = ", ".join(new.paths) or "every file"
        yield Change("setting", "paths", "edited", bool(new.paths) and not covers_old, detail)


def _system(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    """List the edits to `system`. Dropping a check, or allowing more time or tries, weakens."""
    before, after = old.system_settings, new.system_settings
    if before is None or after is None:
        return
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if was == now:
            continue
        weakens = key in _SYSTEM_CHECKS and was is not None
        if was is None or now is None:
            yield Change("setting", f"system.{key}", "added" if was is None else "removed", weakens)
        else:
            weakens |= key in _SYSTEM_ALLOWANCES and now > was
            detail = "" if isinstance(now, dict) else f"{was} → {now}"
            yield Change("setting", f"system.{key}", "edited", weakens, detail)


def swapped_input_files(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    """Only runs show these: a suite does not say which files its system will read."""
    by_id = {record.id: record for record in old.cases}
    for after in new.cases:
        before = by_id.get(after.id, after)
        if before.input_digest == after.input_digest and not after.same_input(before):
            yield Change("case", after.id, "edited", True, "input")


def _cases(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    remaining = {record.id: record for record in new.cases}
    for before in old.cases:
        after = remaining.pop(before.id, None)
        if after is None:
            yield Change("case", before.id, "removed", weakens=True)
        elif not after.same_input(before):
            yield Change("case", before.id, "edited", True, "input")
        elif not after.same_reference(before):
            yield Change("case", before.id, "edited", True, "reference, metadata or group")
    yield from (Change("case", case_id, "added") for case_id in remaining)


def _evaluators(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    ruled = {rule.metric for rule in old.policy.rules}
    gated = ruled | {metric.source for metric in old.metrics if metric.id in ruled}
    remaining = {metric.id: metric for metric in new.metrics}
    for before in old.metrics:
        after = remaining.pop(before.id, None)
        if after is None:
            yield Change("evaluator", before.id, "removed", before.id in gated)
        elif after.version != before.version:
            yield Change("evaluator", before.id, "edited", before.id in gated, _keys(before, after))
        elif edited := before.edited_files(after):
            yield Change(
                "evaluator", before.id, "edited", before.id in gated, ", ".join(edited[:5])
            )
        else:
            if after.served_by != before.served_by:
                yield Change("evaluator", before.id, "edited", before.id in gated, "base_url")
            if after.validation or before.validation:
                yield from features.hook("validation_change")(before, after, before.id in gated)
    yield from (Change("evaluator", name, "added") for name in remaining)


def _keys(before: Metric, after: Metric) -> str:
    keys = before.settings | after.settings
    return ", ".join(key for key in keys if before.settings.get(key) != after.settings.get(key))


def _rules(old: SuiteDefinition, new: SuiteDefinition) -> Iterator[Change]:
    remaining = {rule.id: rule for rule in new.policy.rules}
    for before in old.policy.rules:
        after = remaining.pop(before.id, None)
        # Any rule that is as strict will do, so renaming one or moving it is free.
        weakens = not any(_as_strict(rule, before) for rule in new.policy.rules)
        if after is None:
            yield Change("rule", before.id, "removed", weakens)
        elif detail := _differences(before, after):
            if _as_strict(after, before):
                same = _as_strict(before, after)
                yield Change("rule", before.id, "edited" if same else "tightened", False, detail)
            else:
                yield Change("rule", before.id, "relaxed", weakens, detail)
    yield from (Change("rule", rule_id, "added") for rule_id in remaining)


def _as_strict(new: Rule, old: Rule) -> bool:
    """Whether whatever passes `new` would have passed `old`."""

    def at_most(smaller: float | None, larger: float | None) -> bool:
        if smaller is None or larger is None:
            return smaller == larger
        return smaller <= larger

    before, after = _rule_settings(old, unrecorded_as=new), _rule_settings(new, unrecorded_as=old)
    same_caution = all(before[key] == after[key] for key in _CAUTION)
    return (
        (same_caution or not new.passes_when_unsure)
        and all(before[key] == after[key] for key in ("metric", "kind", "scope", "for_each"))
        and new.lower_is_better == old.lower_is_better
        and all(at_most(after[key], before[key]) for key in _HIGHER_IS_LOOSER)
        and all(at_most(before[key], after[key]) for key in _HIGHER_IS_STRICTER)
        and all(after[key] in (before[key], strict) for key, strict in _STRICTER_CHOICE.items())
        and set(new.block_on) >= set(old.block_on)
    )


def _rule_settings(rule: Rule, unrecorded_as: Rule) -> dict[str, Any]:
    """Name a rule's settings as a policy file does."""
    settings = asdict(rule) | {
        "scope": rule.scope and "=".join(rule.scope),
        "block_on": f"[{', '.join(sorted(rule.block_on))}]",
        "judge_bias": rule.judge_bias or unrecorded_as.judge_bias,
        "confidence_level": rule.inference.confidence,
        "difference_method": rule.inference.difference_method,
        "about": rule.inference.about or ("unset" if rule.may_be_about_these_cases else "traffic"),
    }
    return {key: value for key, value in settings.items() if key not in _NOT_COMPARED}


def _differences(before: Rule, after: Rule) -> str:
    old, new = _rule_settings(before, after), _rule_settings(after, before)
    changed = [f"{key}: {old[key]} → {new[key]}" for key in old if old[key] != new[key]]
    return "; ".join(changed).replace("None", "unset")
