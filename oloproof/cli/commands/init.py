from pathlib import Path

import click

from oloproof.cli import options


@click.command("init")
@click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="."
)
@click.option("--example", metavar="NAME", help="Copy a runnable example; `list` names them.")
@click.option("--ci", type=click.Choice(["github"]), help="Write a workflow and a starter policy.")
@options.url
def command(folder: Path, example: str | None, ci: str | None, url: str | None) -> None:
    """Start a suite, or add one to CI. No file is overwritten."""
    from oloproof.cli.scaffold import copy_example, describe_examples
    from oloproof.console import show

    if example == "list":
        return show(describe_examples())
    is_new = example is not None or not (ci and (folder / "oloproof.yaml").exists())
    if is_new:
        copy_example(example or "blank", folder)
    if ci:
        from oloproof.cli.adoption import set_up_github

        set_up_github(folder / "oloproof.yaml", url, measure=url is not None or not is_new)
    elif example is None:
        show("Next: point oloproof.yaml at your system, add cases, and run `oloproof run`.")
    return None
