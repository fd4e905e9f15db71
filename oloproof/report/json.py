"""A result as one JSON document. It holds ids, labels and figures, never inputs or outputs."""

import json
import math
from typing import Any

import msgspec

from oloproof import features
from oloproof.model.result import Bounds, Decision, Measures, Result
from oloproof.model.run import Imported, Run
from oloproof.report.figures import is_approximate
from oloproof.report.notes import confusions_in, hints
from oloproof.report.view import case_lists

SCHEMA = "oloproof.result/v1"


def result_json(result: Result) -> str:
    run = result.run
    ids = {found.name: [move.after.id for move in found.cases] for found in case_lists(result)}
    return dumps(
        {
            "schema": SCHEMA,
            "run_id": run.id,
            "baseline_run_id": result.baseline and result.baseline.id,
            "project": run.project,
            "system_version": run.system.version,
            "status": run.status,
            "gate": result.gate,
            "exit_code": result.exit_code,
            **_measures(result),
            "decisions": [_decision(decision) for decision in result.decisions],
            "policy_files": run.policy.files,
            "undecided": [rule.id for rule in result.undecided],
            "slices": {name: _measures(part) for name, part in result.slices.items()},
            "collapsed": [{"metric": metric, "slice": name} for metric, name in result.collapsed],
            "changes": [_fields(change) for change in result.changes],
            **{name: ids.get(name, []) for name in ("broke", "unconfirmed", "fixed", "flaky")},
            "worsened": {metric: ids.get(f"worsened/{metric}", []) for metric in result.worsened},
            "hints": hints(result),
            "confusions": {
                criterion: [pair._asdict() for pair in found]
                for criterion, found in confusions_in(result).items()
            },
            "missing": {c: [r.id for r in found] for c, found in result.missing_causes.items()},
            "attempt": run.options.attempt,
            "copies": result.copies,
            "calls": _fields(result.calls),
            "cache": _fields(run.cache),
            **({"imported": _imported(run.imported)} if run.imported else {}),
            **features.hook("judges_json")(result),
        }
    )


def error_json(message: str, exit_code: int) -> str:
    return dumps({"schema": SCHEMA, "gate": "BLOCK", "exit_code": exit_code, "error": message})


def undecided_json(run: Run, exit_code: int) -> str:
    """The document of a shard, which decides nothing."""
    gate = "BLOCK" if exit_code else "UNDECIDED"
    return dumps({"schema": SCHEMA, "run_id": run.id, "gate": gate, "exit_code": exit_code})


def dumps(document: Any) -> str:
    """JSON in ASCII, with nothing that a job log would take for a command."""
    return json.dumps(document, indent=2, allow_nan=False).replace("##", r"#\u0023")


def _imported(imported: Imported) -> dict[str, Any]:
    return {key: getattr(imported, key) for key in ("tool", "model_graded", "skipped")}


def _fields(record: msgspec.Struct) -> dict[str, Any]:
    fields = msgspec.structs.asdict(record).items()
    return {k: None if isinstance(v, float) and math.isinf(v) else v for k, v in fields}


def _bounds(bounds: Bounds) -> dict[str, Any]:
    return _fields(bounds) | {"approximate": is_approximate(bounds)}


def _measures(measures: Measures) -> dict[str, Any]:
    return {
        part: {name: _bounds(bounds) for name, bounds in getattr(measures, part).items()}
        for part in ("metrics", "baseline_metrics", "differences")
    }


def _decision(decision: Decision) -> dict[str, Any]:
    rule = decision.rule
    optional = {
        "scope": rule.scope and f"slice/{'='.join(rule.scope)}",
        "count": decision.count,
        "outlook": decision.outlook and _fields(decision.outlook),
        "accepted_by": decision.accepted_by,
        "bias_allowance": decision.bias_allowance or None,
        "about": rule.inference.about if rule.metric else None,
        "bounds": _bounds(decision.bounds) if decision.bounds and not rule.for_each else None,
        "override": decision.override and _fields(decision.override),
        "overridable": decision.overridable or None,
        "failing_slices": decision.failing_slices or None,
        "unsettled_slices": decision.unsettled_slices or None,
        "unvalidated": decision.unvalidated or None,
    }
    return {
        "id": rule.id,
        "metric": rule.metric or None,
        "kind": rule.kind,
        "state": decision.state,
        "reason": decision.reason,
        "effect": decision.effect,
        **{key: value for key, value in optional.items() if value is not None},
    }
