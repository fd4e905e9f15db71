"""All that the pages need from a whole run, worked out once so that no page loads one."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from oloproof.engine.sampling import draw_sample
from oloproof.gate.decide import decide
from oloproof.gate.fit import check_rules
from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord, CaseState
from oloproof.model.labels import Draw
from oloproof.model.policy import Policy, Rule
from oloproof.model.record import Record
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.report.html_summary import MAX_ROWS, Summary, quote, summarise

FORMAT_VERSION = 1
MAX_SAMPLE = 1000
PREVIEWED = 10


class Overview(Record, frozen=True):
    summary: Summary
    groups: dict[str, bytes]
    """Packed positions of cases, by `STATE`, `STATE/CRITERION` or `slice/KEY=VALUE`."""
    slices: list[str]
    broke: dict[int, tuple[str, ...]]
    """The first few cases that broke, with the criteria on which they did."""
    samples: dict[str, list[Draw] | str]
    """For each judged criterion, the outputs to label or why there are none."""

    def positions(self, group: str) -> Sequence[int]:
        return array("I", self.groups.get(group, b""))


def build_overview(run: Run, baseline: Run | None, policy: Policy) -> Overview:
    """`policy` is the project's present one, which a run from before an edit may not fit."""
    notes = []
    try:
        check_rules(policy, run)
    except ConfigError:
        notes.append("The present policy does not fit this run, so the one it ran with decides.")
        policy = run.policy
    if policy.rules and _terms(policy) != _terms(run.policy):
        notes.append("Decided by the present policy, which is not the one that it ran with.")
    result = decide(run, policy if policy.rules else run.policy, baseline)
    if _awaits_regrading(result):
        notes.append(
            f"The baseline was graded differently. {quote('oloproof compare')} grades it again, "
            "and may decide otherwise; opening a page never calls an evaluator."
        )
    summary = summarise(result)
    positions = {record.id: position for position, record in enumerate(run.cases)}
    judged = [metric.id for metric in run.metrics if metric.judged and not baseline]
    return Overview(
        summary=replace(summary, notes=[*summary.notes, *notes]),
        groups=_groups(result, positions),
        slices=list(result.slices)[:MAX_ROWS],
        broke={positions[move.after.id]: move.criteria for move in result.broke[:PREVIEWED]},
        samples={criterion: _sample(run, criterion) for criterion in judged},
    )


def _terms(policy: Policy) -> set[Rule]:
    return {replace(rule, place="") for rule in policy.rules}


def _awaits_regrading(result: Result) -> bool:
    alignment = result.run.alignment
    if result.baseline is None or (alignment and alignment.baseline_id == result.baseline.id):
        return False
    return any(
        (change.subject, change.action)
        in (("evaluator", "added"), ("evaluator", "edited"), ("case", "edited"))
        for change in result.changes
    )


def _groups(result: Result, positions: dict[str, int]) -> dict[str, bytes]:
    run = result.run
    groups: dict[str, list[int]] = defaultdict(list)
    criteria = [metric.id for metric in run.metrics if metric.id == metric.source]
    for position, record in enumerate(run.cases):
        if not record.attempts and run.status == "stopped_early":
            continue
        groups[record.state].append(position)
        for key, value in record.slices.items():
            groups[f"slice/{key}={value}"].append(position)
        for name in criteria:
            if name not in record.excluded:
                groups[f"{_state_on(record, name)}/{name}"].append(position)
    for title, moves in (("broke", result.broke), ("fixed", result.fixed), ("flaky", result.flaky)):
        for move in moves:
            for group in (title, *(f"{title}/{name}" for name in move.criteria)):
                groups[group].append(positions[move.after.id])
    return {name: array("I", found).tobytes() for name, found in groups.items()}


def _state_on(record: CaseRecord, criterion: str) -> CaseState:
    """`CaseRecord.state`, on one criterion."""
    state: CaseState = "passed" if record.attempts else "missing"
    for attempt in record.attempts:
        verdict = attempt.verdicts.get(criterion)
        if verdict is None or verdict.outcome == "missing":
            state = "missing"
        elif verdict.outcome == "failed":
            return "failed"
    return state


def _sample(run: Run, criterion: str) -> list[Draw] | str:
    try:
        return draw_sample(run, criterion, MAX_SAMPLE)
    except ConfigError as error:
        return str(error)
