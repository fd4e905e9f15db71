"""Copy the examples that ship in the package."""

from collections.abc import Iterable
from pathlib import Path

from oloproof.console import show
from oloproof.model.errors import ConfigError, suggest
from oloproof.report.inert import plain
from oloproof.store.run_file import write_file

EXAMPLES = Path(__file__).parent.parent / "examples"


def _examples() -> dict[str, str]:
    """Each config opens with a comment that describes its example."""
    return {
        config.parent.name: config.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for config in sorted(EXAMPLES.glob("*/oloproof.yaml"))
    }


def describe_examples() -> str:
    return "\n".join(f"{name:8}{summary}" for name, summary in _examples().items())


def copy_example(name: str, folder: Path) -> None:
    if name not in _examples():
        raise ConfigError(f"There is no example `{name}`. {suggest(name, _examples(), 'examples')}")
    source = EXAMPLES / name
    paths = [p for p in sorted(source.rglob("*")) if p.is_file() and "__pycache__" not in p.parts]
    write_new({folder / path.relative_to(source): path.read_bytes() for path in paths})


def require_free(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise ConfigError(
            f"Nothing was written, because these exist: {', '.join(taken)}. "
            "Choose another folder, or move them aside."
        )


def write_new(files: dict[Path, bytes]) -> None:
    """Write all of them, or none if any is in the way."""
    require_free(files)
    for path, content in files.items():
        write_file(path, content)
        show(plain(f"Wrote {path}"))
