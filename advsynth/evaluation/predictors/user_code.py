"""A user's own code: importing it by name, telling when it has changed, and reporting its errors."""

import ast
import hashlib
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from advsynth.errors import AdvsynthError, InputError

_FUNCTION = re.compile(r"(?P<module>.+\.py|\w+(\.\w+)*):(?P<name>\w+(\.\w+)*)")


def code_of(model: Any) -> str:
    """The source code of a function or of an object's class, without comments, docstrings or layout; else empty."""
    try:
        source = textwrap.dedent(inspect.getsource(model if inspect.isroutine(model) else type(model)))
    except (OSError, TypeError):
        return ""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The line of a lambda need not be a whole statement.
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Whatever it raises becomes an error of one line, which starts with `what`."""
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, AdvsynthError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{what}: {' '.join(reason.split())}") from error


def imported_by_name(given: Any) -> tuple[str, Any] | None:
    """A name for what ``module:name`` or ``file.py:name`` points at, and the thing itself; None for anything else.

    Modules are looked for in the current folder first.
    """
    if not isinstance(given, str) or Path(given).exists() or not (named := _FUNCTION.fullmatch(given)):
        return None
    module, name = named["module"], named["name"]
    file = Path(module).expanduser().resolve() if module.endswith(".py") else None
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    with users_code(f"cannot load the model {given}"):
        loaded = _module_in(file) if file else importlib.import_module(module)
        return f"{Path(module).name}:{name}", attrgetter(name)(loaded)


def _module_in(file: Path) -> Any:
    """The module in this very file, though one of the same name may be loaded from another folder."""
    name = file.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name += f"_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception:
            del sys.modules[name]
            raise
    return sys.modules[name]
