"""Deliver a result in every form that was asked for, then exit with its code."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import click

from oloproof.console import has_colour, show, tell, user_name
from oloproof.model.result import Result
from oloproof.privacy.content import PRIVATE_REPOSITORY_EGRESS, egress_of, restrict_result
from oloproof.privacy.crashes import describe_error
from oloproof.report.json_result import error_json, result_json
from oloproof.store.run_file import write_file


@dataclass(frozen=True)
class Reports:
    accept: bool
    as_json: bool
    markdown: Path | None
    junit: Path | None

    @property
    def accepted_by(self) -> str | None:
        return user_name() if self.accept else None

    def deliver(self, decide: Callable[[], Result], as_comparison: bool = False) -> NoReturn:
        try:
            result = decide()
            self._write_files(result)
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, click.exceptions.Exit):
                self._report_error(*describe_error(error))
            raise
        from oloproof.report.terminal import comparison_text, run_text

        colour = has_colour() and not self.as_json
        text = comparison_text(result) if as_comparison else run_text(result, colour)
        if self.as_json:
            tell(text)
        show(result_json(result) if self.as_json else text)
        sys.exit(result.exit_code)

    def _write_files(self, result: Result) -> None:
        if not (self.markdown or self.junit):
            return
        from oloproof.report.comment import Framing, comment
        from oloproof.report.junit import result_junit

        result = restrict_result(result, egress_of(result.run, PRIVATE_REPOSITORY_EGRESS))
        if self.markdown:
            write_file(self.markdown, comment(result, Framing()).encode())
        if self.junit:
            write_file(self.junit, result_junit(result).encode())

    def _report_error(self, message: str, exit_code: int) -> None:
        """An earlier run's files must not be left to speak for this one."""
        from oloproof.report.comment import Framing, error_comment
        from oloproof.report.junit import error_junit

        if self.as_json:
            show(error_json(message, exit_code))
        if self.markdown:
            write_file(self.markdown, error_comment(message, exit_code, Framing()).encode())
        if self.junit:
            write_file(self.junit, error_junit(message).encode())
