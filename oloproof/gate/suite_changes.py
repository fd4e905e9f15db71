"""List how one suite differs from another, and which differences weaken the measure."""

from collections.abc import Iterator

from msgspec.structs import replace

from oloproof import features
from oloproof.model.policy import Rule
from oloproof.model.run import Change, Metric, SuiteDefinition

_IDENTITY = ("metric", "kind", "scope", "direction")
_JUDGING = ("min_judge_agreement", "judge_bias")
_SYSTEM_ALLOWANCES = ("timeout_s", "http.retries", "http.max_reply_bytes")
_SYSTEM_CHECKS = ("http.version_path", "http.ready_path")
_HIGHER_IS_LOOSER = ("max", "margin", "max_failures", "max_regressions", "max_missing_fraction")


def suite_changes(old: SuiteDefinition, new: SuiteDefinition) -> tuple[Change, ...]:
    changes = [*_system(old, new), *_rules(old, new), *_evaluators(old, new), *_cases(old, new)]
    if new.replicates != old.replicates:
        fewer = new.replicates < old.replicates
        detail = f"{old.replicates} → {new.replicates}"
        changes.insert(0, Change("setting", "replicates", "edited", fewer, detail))
    if new.policy.early_stopping != old.policy.early_stopping:
        hides = new.policy.early_stopping and any(map(_passes_when_unsure, new.policy.rules))
        detail = "on" if new.policy.early_stopping else "off"
        changes.insert(0, Change("setting", "early_stopping", "edited", hides, detail))
    return tuple(changes)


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


def _passes_when_unsure(rule: Rule) -> bool:
    """Then a wider interval or a stricter validation only makes a FAIL harder to reach."""
    return "INSUFFICIENT_EVIDENCE" not in rule.block_on


def _as_strict(new: Rule, old: Rule) -> bool:
    def at_most(smaller: float | None, larger: float | None) -> bool:
        return smaller == larger or (
            smaller is not None and larger is not None and smaller < larger
        )

    if old.judge_bias is None:
        old = replace(old, judge_bias=new.judge_bias)
    same_caution = all(getattr(new, k) == getattr(old, k) for k in ("inference", *_JUDGING))
    return (
        (same_caution or not _passes_when_unsure(new))
        and (new.metric, new.kind, new.scope) == (old.metric, old.kind, old.scope)
        and new.lower_is_better == old.lower_is_better
        and all(at_most(getattr(new, key), getattr(old, key)) for key in _HIGHER_IS_LOOSER)
        and at_most(old.min, new.min)
        and set(new.block_on) >= set(old.block_on)
        and new.requires_manual_review >= old.requires_manual_review
        and new.inference.confidence >= old.inference.confidence
        and new.min_judge_agreement >= old.min_judge_agreement
        and new.judge_bias in (old.judge_bias, "interval")
    )


def _differences(before: Rule, after: Rule) -> str:
    def settings(rule: Rule) -> dict[str, object]:
        keys = (*_IDENTITY, "min", *_HIGHER_IS_LOOSER, "requires_manual_review", *_JUDGING)
        return {key: getattr(rule, key) for key in keys} | {
            "scope": rule.scope and "=".join(rule.scope),
            "block_on": f"[{', '.join(sorted(rule.block_on))}]",
            "confidence_level": rule.inference.confidence,
            "difference_method": rule.inference.difference_method,
        }

    before = replace(before, judge_bias=before.judge_bias or after.judge_bias)
    old, new = settings(before), settings(after)
    changed = [f"{key}: {old[key]} → {new[key]}" for key in old if old[key] != new[key]]
    return "; ".join(changed).replace("None", "unset")
