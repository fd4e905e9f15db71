"""How a job ended, in every form that gets published."""

from dataclasses import dataclass
from typing import Self

from oloproof.model.result import Result
from oloproof.report.comment import Framing, comment, error_cause, error_comment, headline
from oloproof.report.inert import plain, plain_lines
from oloproof.report.json_result import error_json, result_json
from oloproof.report.terminal import run_text


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    gate: str
    title: str
    markdown: str
    json: str
    log: str
    baseline_sha: str = ""
    is_error: bool = False

    @classmethod
    def of_result(cls, result: Result, framing: Framing, baseline_sha: str = "") -> Self:
        """`result` must already be within `egress`."""
        return cls(
            exit_code=result.exit_code,
            gate=result.gate,
            title=plain(headline(result, str, framing.advisory)),
            markdown=comment(result, framing),
            json=result_json(result),
            log=run_text(result, with_steps=False),
            baseline_sha=baseline_sha,
        )

    @classmethod
    def of_error(cls, message: str, exit_code: int, framing: Framing) -> Self:
        return cls(
            exit_code=exit_code,
            gate="BLOCK",
            title=plain(f"Nothing was decided: {error_cause(exit_code)}"),
            markdown=error_comment(message, exit_code, framing),
            json=error_json(message, exit_code),
            log=plain_lines(message),
            is_error=True,
        )
