"""List how one suite differs from another, and which differences weaken the measure."""

from collections.abc import Iterator

from oloproof.model.policy import Rule
from oloproof.model.run import Change, Metric, Outline

_IDENTITY = ("metric", "kind", "scope", "direction")
_HIGHER_IS_LOOSER = ("max", "margin", "max_failures", "max_regressions", "max_missing_fraction")


def suite_changes(old: Outline, new: Outline) -> tuple[Change, ...]:
    changes = [*_rules(old, new), *_evaluators(old, new), *_cases(old, new)]
    if new.replicates != old.replicates:
        fewer = new.replicates < old.replicates
        detail = f"{old.replicates} → {new.replicates}"
        changes.insert(0, Change("setting", "replicates", "edited", fewer, detail))
    return tuple(changes)


def _cases(old: Outline, new: Outline) -> Iterator[Change]:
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


def _evaluators(old: Outline, new: Outline) -> Iterator[Change]:
    ruled = {rule.metric for rule in old.policy.rules}
    gated = ruled | {metric.source for metric in old.metrics if metric.id in ruled}
    remaining = {metric.id: metric for metric in new.metrics}
    for before in old.metrics:
        after = remaining.pop(before.id, None)
        if after is None:
            yield Change("evaluator", before.id, "removed", before.id in gated)
        elif after.version != before.version:
            yield Change("evaluator", before.id, "edited", before.id in gated, _keys(before, after))
    yield from (Change("evaluator", name, "added") for name in remaining)


def _keys(before: Metric, after: Metric) -> str:
    keys = before.settings | after.settings
    return ", ".join(key for key in keys if before.settings.get(key) != after.settings.get(key))


def _rules(old: Outline, new: Outline) -> Iterator[Change]:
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
    def at_most(smaller: float | None, larger: float | None) -> bool:
        return smaller == larger or (
            smaller is not None and larger is not None and smaller < larger
        )

    return (
        (new.metric, new.kind, new.scope) == (old.metric, old.kind, old.scope)
        and new.lower_is_better == old.lower_is_better
        and all(at_most(getattr(new, key), getattr(old, key)) for key in _HIGHER_IS_LOOSER)
        and at_most(old.min, new.min)
        and set(new.block_on) >= set(old.block_on)
        and new.requires_manual_review >= old.requires_manual_review
        and new.inference.confidence >= old.inference.confidence
    )


def _differences(before: Rule, after: Rule) -> str:
    def settings(rule: Rule) -> dict[str, object]:
        keys = (*_IDENTITY, "min", *_HIGHER_IS_LOOSER, "requires_manual_review")
        return {key: getattr(rule, key) for key in keys} | {
            "scope": rule.scope and "=".join(rule.scope),
            "block_on": f"[{', '.join(sorted(rule.block_on))}]",
            "confidence_level": rule.inference.confidence,
            "difference_method": rule.inference.difference_method,
        }

    old, new = settings(before), settings(after)
    changed = [f"{key}: {old[key]} → {new[key]}" for key in old if old[key] != new[key]]
    return "; ".join(changed).replace("None", "unset")
