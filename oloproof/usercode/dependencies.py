"""Digests of user code and of what it uses, to tell when either has changed.

`source_digest` and `function_digest` go into stored versions, so what they cover must stay as it
is. `Metric.files` holds the rest: the files that an evaluator opens, and its helpers in the SDK.
"""

import ast
import builtins
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from types import CodeType
from typing import Any, NamedTuple

from oloproof.files import MB, ProjectFiles
from oloproof.model.values import digest
from oloproof.secrets import sounds_secret

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_INERT_DECORATORS = {
    "oloproof",
    "evaluator",
    "system",
    "dataclass",
    "functools",
    "cache",
    "lru_cache",
}
"""Decorators that leave a function unused. Any other may register it somewhere that is used."""
_ALWAYS = "*"
"""A name that counts as used by every function."""
_SETTINGS_FILE = re.compile(r"[\w./-]{1,200}\.(json|ya?ml|toml|txt|csv|md)")
CODE = "code "
"""Starts the name of a helper or a constant, which no file's name can be mistaken for."""
INSTALLED = re.compile(r"[/\\](site-packages|dist-packages|node_modules)[/\\]")
_LIBRARY_FOLDERS = (f"{Path(os.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
_CHANGED_IN_CODE = (
    r"\b{0}(\.(append|add|update|setdefault|extend|insert|pop|clear)\b|(\[.*\])? *[-+|]="
    r"|\[.*\] *=[^=])|\b(global|nonlocal) .*\b{0}\b"
)


def function_digest(function: Callable[..., Any], with_state: bool = False) -> str:
    """The digest of a loaded function: its source, and the plain values that it closes over.

    `with_state` adds the lists, dicts and attributes that it was made with.
    """
    inner = inspect.unwrap(getattr(function, "func", function))
    owner = getattr(inner, "__self__", None) if inspect.isroutine(inner) else inner
    inner = inner if inspect.isroutine(inner) else type(inner).__call__
    try:
        source = inspect.getsource(inner)
    except (OSError, TypeError):
        code = getattr(inner, "__code__", None)
        source = repr(
            (code.co_code, code.co_names, _plain_values(code.co_consts)) if code else inner
        )
    bound = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    bound += getattr(owner, "__dict__", {}).values() if with_state else ()
    shared = []
    with suppress(TypeError, ValueError):
        closure = inspect.getclosurevars(inner)
        bound += [*closure.nonlocals.values(), *(inner.__defaults__ or ())]
        shared = [closure.globals[name] for name in sorted(closure.globals)]
    return digest(source, _plain_values(bound, depth=4 * with_state), _plain_values(shared))


def _plain_values(values: Iterable[Any], depth: int = 0) -> list[Any]:
    """The text and numbers among `values`, and inside containers down to `depth`."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, str | int | float):
            found.append(repr(value))
        elif depth and isinstance(value, set | frozenset):
            found.append(sorted(_plain_values(value)))
        elif depth and isinstance(value, list | tuple | dict):
            found.append(
                _plain_values(value.items() if isinstance(value, dict) else value, depth - 1)
            )
    return found


class _Reached(NamedTuple):
    """The part of a module that a function depends on."""

    key: str
    path: PurePosixPath
    statements: list[ast.stmt]
    imports: set[tuple[str, str | None]]


def source_digest(target: str, files: ProjectFiles) -> str:
    """The digest of `module:function` and the project code and settings that it names.

    No code is run. Comments, layout and unrelated functions in the same module do not count.
    """
    sources: dict[str, list[Any]] = {}
    for key, path, statements, imports in _reach(target, files):
        sources[key] = [_shape(s) for s in statements if not isinstance(s, _IMPORTS)]
        sources[f"{key} imports"] = sorted(map(str, imports))
        for name in _named_files(statements, path, files):
            sources[name] = [files.read_bytes(name, 64 * MB)]
    return digest(sources)


def covered_lines(target: str, files: ProjectFiles) -> dict[str, set[int]]:
    """By module file, the lines that `source_digest` covers, apart from imports."""
    lines: dict[str, set[int]] = {}
    for reached in _reach(target, files):
        covered = lines.setdefault(str(reached.path), set())
        for statement in reached.statements:
            covered.update(range(statement.lineno, (statement.end_lineno or 0) + 1))
            covered -= {n.lineno for n in ast.walk(statement) if isinstance(n, _IMPORTS)}
    return lines


def imports_not_found(target: str, files: ProjectFiles) -> set[tuple[str, str | None]]:
    """What the function uses of modules that `source_digest` does not find."""
    imports = {used for reached in _reach(target, files) for used in reached.imports}
    return {(module, name) for module, name in imports if _find(module, files) is None}


def _reach(target: str, files: ProjectFiles) -> Iterator[_Reached]:
    module, _, name = target.partition(":")
    pending: list[tuple[str, str | None]] = [(module, name.partition(".")[0])]
    seen = set(pending)
    while pending:
        module, wanted = pending.pop()
        path = _find(module, files)
        if path is None:
            continue
        try:
            tree = ast.parse(files.read_bytes(str(path)))
        except (SyntaxError, ValueError):
            continue  # Importing it will report this, with the place.
        statements, names = _reachable(tree.body, wanted)
        package = module.split(".")[: None if path.name == "__init__.py" else -1]
        imports = set(_imports(statements, names, package))
        yield _Reached(f"{module}:{wanted}", path, statements, imports)
        pending += imports - seen
        seen |= imports


def _shape(node: Any) -> Any:
    """A syntax tree as plain values. Unlike `ast.dump`, it is the same in every Python version."""
    if isinstance(node, list):
        return [_shape(child) for child in node]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: _shape(v) for name, v in ast.iter_fields(node) if v is not None and v != []}
    return [type(node).__name__, fields]


def _find(module: str, files: ProjectFiles) -> PurePosixPath | None:
    stem = module.replace(".", "/")
    ends = (".py", "/__init__.py") if stem else ()
    paths = [f"{root}{stem}{end}" for root in ("", "src/") for end in ends]
    return next((PurePosixPath(path) for path in paths if files.exists(path)), None)


def _named_files(
    statements: list[ast.stmt], module: PurePosixPath, files: ProjectFiles
) -> set[str]:
    """The settings files whose whole path is a string in the code."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    names = [text for text in texts if _SETTINGS_FILE.fullmatch(text) and text[0] != "/"]
    return {p for name in names for p in (name, str(module.parent / name)) if files.exists(p)}


def _names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _bound_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _affected_by(statement: ast.stmt) -> set[str]:
    """The module-level names that a statement may bind or change."""
    if isinstance(statement, _DEFINITIONS):
        decorators = {name for node in statement.decorator_list for name in _names_in(node)}
        may_register = decorators - _INERT_DECORATORS - set(dir(builtins))
        return {statement.name, _ALWAYS} if may_register else {statement.name}
    if isinstance(statement, ast.Assign):
        return {name for target in statement.targets for name in _names_in(target)}
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return _names_in(statement.target)
    if isinstance(statement, ast.If) and "__name__" in _names_in(statement.test):
        return set()
    nodes = list(ast.walk(statement))
    aliases = {_bound_as(node) for node in nodes if isinstance(node, ast.alias)}
    defined = {node.name for node in nodes if isinstance(node, _DEFINITIONS)}
    return aliases | defined | _names_in(statement)


def _reachable(body: list[ast.stmt], wanted: str | None) -> tuple[list[ast.stmt], set[str]]:
    """The statements that `wanted` (None: the whole module) depends on, and the names they use."""
    affected = [_affected_by(statement) for statement in body]
    names = {wanted, _ALWAYS} if wanted else set[str]().union(*affected)
    while True:
        statements = [s for s, bound in zip(body, affected, strict=True) if bound & names]
        used = names.union(*map(_names_in, statements))
        if used == names:
            return statements, names
        names = used


def _imports(
    statements: list[ast.stmt], names: set[str], package: list[str]
) -> Iterator[tuple[str, str | None]]:
    """Each imported module that is used, with the name taken from it or None for all of it."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names if _bound_as(alias) in names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*parents, *filter(None, [node.module])])
            for alias in node.names:
                if _bound_as(alias) in names:
                    yield module, None if alias.name == "*" else alias.name
                    yield f"{module}.{alias.name}".lstrip("."), None


def helper_digests(function: Callable[..., Any]) -> dict[str, str]:
    """The digests of the user's functions and constants that a function object can reach."""
    sources: dict[str, set[str]] = {}
    constants: dict[tuple[str, str], Any] = {}
    pending: list[Any] = [function]
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, dict | list | tuple):
            pending += value.values() if isinstance(value, dict) else value
            continue
        for helper in _own_functions(value):
            module = helper.__module__
            sources.setdefault(f"{module}.{helper.__qualname__}", set()).add(_source(helper))
            for name, used in _used_by(helper):
                constants[module, name] = used.pattern if isinstance(used, re.Pattern) else used
                pending.append(used)
    found = {name: digest(sorted(texts)) for name, texts in sources.items()}
    code = "\n".join(text for texts in sources.values() for text in texts)
    for (module, name), value in constants.items():
        # What the code itself changes, such as a cache or a counter, is not a setting.
        is_setting = not (sounds_secret(name) or re.search(_CHANGED_IN_CODE.format(name), code))
        if is_setting and (plain := _plain_values([value], depth=4)):
            found[f"{module}.{name}"] = digest(plain)
    return {CODE + name: value for name, value in found.items()}


def _own_functions(value: Any) -> list[Any]:
    """The user's functions behind a function, a partial, a method, a class or an instance."""
    value = value.func if isinstance(value, partial) else value
    value = value.__self__ if inspect.ismethod(value) else value
    found = [inspect.unwrap(value)] if callable(value) else []
    for kind in inspect.getmro(value if inspect.isclass(value) else type(value)):
        if kind.__module__ != "builtins":
            found += [getattr(member, "__func__", member) for member in vars(kind).values()]
    return [f for f in found if inspect.isfunction(f) and not is_library(f.__code__.co_filename)]


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    """The globals and closed-over values that a function names, and their attributes if it does."""
    names = set(_code_names(function.__code__))
    scope = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    with suppress(ValueError):
        scope |= inspect.getclosurevars(function).nonlocals
    for name, value in scope.items():
        yield name, value
        home = inspect.getmodule(value if inspect.ismodule(value) else type(value))
        if inspect.isclass(value) or not is_library(getattr(home, "__file__", "")):
            attributes = getattr(value, "__dict__", {})
            yield from ((key, attributes[key]) for key in sorted(names & attributes.keys()))


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _code_names(inner)


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        return function_digest(function)


def is_library(path: str | None) -> bool:
    """Whether a file is part of Python or of an installed package. Built-in modules have none."""
    return (
        not path or path.startswith((*_LIBRARY_FOLDERS, "<frozen")) or bool(INSTALLED.search(path))
    )
