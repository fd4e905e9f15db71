"""The pull request comment: may this merge and why, what moved, what broke, what to do."""

from dataclasses import dataclass

from oloproof.model.result import Result
from oloproof.report import wording
from oloproof.report.comment_details import detail_sections, folded
from oloproof.report.comment_table import intervals_table
from oloproof.report.figures import counted
from oloproof.report.inert import code, code_block, shorten
from oloproof.report.judges import judge_notes

MAX_BYTES = 65_000
"""GitHub takes 65,535 in a comment or a check run. The rest is room for a marker."""
_ROWS_TO_TRY = (50, 20, 10, 3, 1)


@dataclass(frozen=True)
class Framing:
    """What only the front knows. Each text is Markdown, with user text already in code spans."""

    before: str = "Baseline"
    after: str = "Candidate"
    compared: str = ""
    """Which two things these are. Default: the systems' versions."""
    notes: tuple[str, ...] = ()
    accept: str = "A person must review this. If it is meant, run again with `--accept`."
    get_baseline: str = "Record a baseline with `oloproof run --out FILE`, and pass `--baseline`."
    reproduce: str = ""
    """Shell commands."""
    links: tuple[str, ...] = ()
    advisory: bool = False
    title: str = ""
    """Replaces the verdict, for a run that gates nothing."""


def headline(result: Result, quote: wording.Quote, advisory: bool = False) -> str:
    verdict = {
        "ALLOW": "OK to merge",
        "WARN": "OK to merge, with a warning",
        "BLOCK": "Would be blocked (advisory)" if advisory else "Merge blocked",
        "UNDECIDED": "Nothing was decided",
    }[result.gate]
    return f"{verdict}: {wording.cause(result, quote)}"


def comment(result: Result, framing: Framing, max_bytes: int = MAX_BYTES) -> str:
    """Detail is trimmed until it fits. The verdict never is."""
    sign = {1: "❌", 3: "🟡", 4: "👀", 5: "⚠️"}.get(result.exit_code)
    sign = sign or {"ALLOW": "✅", "WARN": "⚠️"}.get(result.gate, "ℹ️")
    title = framing.title or f"{sign} {headline(result, code, framing.advisory)}"
    top = f"### {title}\n\n{_opening(result, framing)}"
    for rows in _ROWS_TO_TRY:
        text = "\n\n".join([top, *_body(result, framing, rows)]) + "\n"
        if len(text.encode()) <= max_bytes:
            return text
    return top + "\n"


def error_comment(message: str, exit_code: int, framing: Framing) -> str:
    verdict = "Would be blocked (advisory)" if framing.advisory else "Merge blocked"
    title = framing.title or f"⚠️ {verdict}: {error_cause(exit_code)}"
    parts = [f"### {title}", code_block(shorten(message, 8000)), "Nothing was decided."]
    return "\n\n".join([*parts, *_footer(f"exit {exit_code}", framing)]) + "\n"


def error_cause(exit_code: int) -> str:
    return "the configuration needs fixing" if exit_code == 2 else "the run could not finish"


def _opening(result: Result, framing: Framing) -> str:
    run, baseline = result.run, result.baseline
    compared = framing.compared or f"Candidate {code(run.system.version)}" + (
        f" against baseline {code(baseline.system.version)}" if baseline else ""
    )
    paired = max((change.paired for change in result.differences.values()), default=0)
    size = counted(paired, "paired case") if paired else counted(len(run.cases), "case")
    moves = (("broke", result.broke), ("fixed", result.fixed), ("flaky", result.flaky))
    counts = [f"{len(cases):,} {name}" for name, cases in moves if cases]
    if missing := {record.id for records in result.missing_causes.values() for record in records}:
        counts.append(f"{len(missing):,} missing")
    return f"{compared}, {size}{': ' if counts else ''}{', '.join(counts)}."


def _body(result: Result, framing: Framing, rows: int) -> list[str]:
    labels = framing.before, framing.after
    notes = [*framing.notes, *wording.run_notes(result, code), *judge_notes(result, code)]
    parts = [intervals_table(result, labels, rows * 3), *notes[: rows * 3]]
    steps = wording.next_steps(result, code, framing.accept, framing.get_baseline)[:rows]
    if steps and not framing.title:
        listed = "".join(f"\n- {step}" for step in steps)
        parts.append(f"**Next:** {steps[0]}" if len(steps) == 1 else f"**Next:**{listed}")
    parts += detail_sections(result, labels, rows)
    if framing.reproduce:
        parts.append(folded("Reproduce this decision", code_block(framing.reproduce, "sh")))
    verdict = "" if framing.title else f" · {result.gate}, exit {result.exit_code}"
    return [*parts, *_footer(code(result.run.project) + verdict, framing)]


def _footer(ending: str, framing: Framing) -> list[str]:
    return [f"<sub>{' · '.join(['Oloproof', ending, *framing.links])}</sub>"]
