from pathlib import Path

import click

from oloproof.cli import options


@click.command("check")
@options.config
@options.policy
@options.url
@options.system_version
def command(
    config: Path, policies: tuple[Path, ...], url: str | None, system_version: str | None
) -> None:
    """Check the suite and its policy, without calling anything."""
    from oloproof.console import TerminalObserver, show
    from oloproof.engine.checking import check_suite
    from oloproof.gate.feasibility import unpassable_rules
    from oloproof.report.figures import counted
    from oloproof.report.inert import plain
    from oloproof.report.sizing import unpassable_text
    from oloproof.suite.suite import load_suite

    suite = load_suite(config, policies).aimed_at(url, system_version)
    check_suite(suite, TerminalObserver())
    outline = suite.outline
    sizes = {"case": outline.cases, "metric": outline.metrics, "rule": outline.policy.rules}
    found = ", ".join(counted(len(items), noun) for noun, items in sizes.items())
    show(plain(f"{config} is valid: {found}."))
    if not outline.policy.rules:
        show("Warning: there is no policy, so nothing will be decided. Add release.yaml.")
    for decision in unpassable_rules(outline):
        show(plain(f"Warning: {unpassable_text(decision)}"))
