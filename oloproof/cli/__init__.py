"""The `oloproof` command. The commands of each feature are imported only when called."""

from typing import Any

import click

from oloproof import features
from oloproof.console import tell
from oloproof.startup import take_over_process

PROVIDES = {
    "command": {
        "init": "init:init",
        **{name: f"commands:{name}" for name in ("check", "run", "gate", "compare", "merge")},
        **{name: f"commands:{name}" for name in ("runs", "inspect", "plan", "report", "history")},
    }
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(features.names("command"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = features.load("command", cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            # Python and click would exit 1 here, which means that a rule failed.
            from oloproof.secrets import describe_error

            message, exit_code = describe_error(error)
            tell(f"Error: {message}")
            ctx.exit(exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="oloproof-gate", prog_name="oloproof")
def cli() -> None:
    """Decide, with intervals, whether a change to an AI system may merge.

    \b
    Exit codes: 0 allow, 1 a rule failed, 2 bad configuration,
    3 not enough evidence, 4 needs review, 5 interrupted or error.
    """


def main() -> None:
    take_over_process()
    cli(prog_name="oloproof")
