"""Install the Action's Python packages with uv, from the hashed lock files.

Run as a script with a folder, it makes the environment that the gate runs in. It uses only the
standard library, because nothing else is installed yet.
"""

import ast
import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

LOCKS = Path(__file__).parents[1] / "requirements"
_TIMEOUT_S = 1800
_UV_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
}
_ANY_PYTHON = (
    *("--only-binary", ":all:", "--implementation", "py", "--abi", "none"),
    *("--python-version", "3", "--ignore-requires-python"),
)
"""Describes uv's wheels, so that pip compares each of its 6,000 files with fewer kinds of wheel."""


def new_environment(folder: Path) -> Path:
    """Make an empty virtual environment, and return its interpreter."""
    venv.create(folder, symlinks=sys.platform != "win32")
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def install(python: Path, *wanted: str, home: Path = Path(sys.prefix)) -> None:
    """Install packages for `python`, with the uv of the environment `home`.

    Raises CalledProcessError, whose `stderr` says why it failed.
    """
    uv = shutil.which("uv", path=os.pathsep.join([f"{home}/uv/bin", f"{home}/bin"])) or "uv"
    # With no cache nothing is left behind. The index strategy is the one that pip follows.
    options = ["--quiet", "--no-cache", "--no-config", "--index-strategy", "unsafe-best-match"]
    _run(uv, "pip", "install", *options, "--python", str(python), *wanted, **_pip_settings())


def install_locked(python: Path, name: str, home: Path = Path(sys.prefix)) -> None:
    install(python, "--require-hashes", "--no-deps", "-r", str(LOCKS / f"{name}.txt"), home=home)


@cache
def _pip_settings() -> dict[str, str]:
    """Translate pip's mirror and certificate settings, which uv does not read by itself."""
    listed = (line.partition("=") for line in _pip("config", "list").splitlines())
    # Settings from the environment start with `:env:`, and win over those from files.
    by_rank = sorted(listed, key=lambda setting: setting[0].startswith(":env:"))
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, _, value in by_rank}
    variables = {uv: settings[pip] for pip, uv in _UV_VARIABLES.items() if pip in settings}
    return {"UV_SYSTEM_CERTS": "1", **variables}


def _pip(*arguments: str) -> str:
    """Run the pip of the Python that this environment was made from."""
    python = (
        getattr(sys, "_base_executable", sys.executable)
        if made_this_environment()
        else sys.executable
    )
    return _run(python, "-I", "-m", "pip", "--disable-pip-version-check", *arguments)


def made_this_environment() -> bool:
    """Whether this script made the running environment, which then holds uv and no pip."""
    return Path(sys.prefix, "uv").is_dir()


def _run(*command: str, **variables: str) -> str:
    environment = variables | os.environ
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=_TIMEOUT_S
    )
    return done.stdout


def main(folder: Path) -> None:
    uv = ["--require-hashes", "-r", str(LOCKS / "uv.txt"), "--target", f"{folder}/uv"]
    try:
        with ThreadPoolExecutor(1) as beside:
            beside.submit(_pip_settings)  # pip takes a while to start, so ask it meanwhile.
            python = new_environment(folder)
            _pip("install", "--no-cache-dir", "--no-compile", "--no-deps", *_ANY_PYTHON, *uv)
        install_locked(python, "runtime", home=folder)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Oloproof's packages could not be installed:\n{error.stderr}")
    print(python)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
