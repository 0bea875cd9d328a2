"""Finding, hashing and importing the Python code that a mixture file names.

Results are cached under a hash of this code, so the code that runs must be the code that was
hashed. A plain import does not ensure that: it returns a module that was imported before its file
was edited, or bytecode from before an edit within the same second. So the files are read once, and
those very bytes are hashed and run. They also travel with a task to other processes and machines.
"""

import ast
import importlib.util
import pkgutil
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from robomix.base.errors import ConfigError, listing
from robomix.base.properties import cached_property
from robomix.mixture.config import PythonCode
from robomix.storage import Json, digest

_INSTALL_FOLDERS = ("site-packages", "dist-packages")


class _Module(NamedTuple):
    # Its .py file, or the folder of a package that has no __init__.py.
    path: Path
    text: bytes

    @property
    def package_folder(self) -> Path | None:
        if self.path.suffix != ".py":
            return self.path
        return self.path.parent if self.path.name == "__init__.py" else None


@dataclass(frozen=True, eq=False)
class UserCode:
    """A function or class, with the text of its module and of the user's modules that this imports.

    Attributes:
        name: "module:name".
        folder: the folder that holds the module, or its outermost package.
        modules: by their full names.
    """

    name: str
    folder: Path
    modules: Mapping[str, _Module]

    @classmethod
    def find(cls, name: str, folders: Sequence[Path]) -> "UserCode":
        """Look in `folders`, then among the installed packages. This runs none of the code."""
        module = name.partition(":")[0]
        for folder in _search_path(module, folders):
            found = _read_module(folder, module)
            if found and found.path.suffix == ".py":
                return cls(name, folder, _with_imports(folder, module))
        raise ConfigError(
            f"cannot find the module of {name} in {listing(folders)} or among the installed "
            'packages. Put it beside the mixture file, or give its "folder".'
        )

    @cached_property
    def digest(self) -> str:
        """A hash that changes with the text of any of the modules, but not when they are moved."""
        return digest(self.name, sorted((name, m.text) for name, m in self.modules.items()))

    @property
    def is_installed(self) -> bool:
        return self.folder.name in _INSTALL_FOLDERS

    def load(self) -> Callable[..., Any]:
        """Import it, unless this version of the code is imported already."""
        with _IMPORTER.lock:
            key = self.folder, self.digest
            # An import inside a function would get the modules that were loaded last.
            is_latest = self.modules.items() <= _IMPORTER.modules.items()
            if key not in _IMPORTER.loaded or not (is_latest or self.is_installed):
                _IMPORTER.loaded[key] = self._imported()
            return _IMPORTER.loaded[key]

    def describe(self, error: BaseException) -> str:
        """Describe an error that the code raised, with the failing line of the user's code."""
        files = {str(module.path) for module in self.modules.values()}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        summary = f"{type(error).__name__}: {error}"
        return "\n".join([summary, *map(str.rstrip, traceback.format_list(frames[-1:]))])

    def _imported(self) -> Callable[..., Any]:
        try:
            found = pkgutil.resolve_name(self.name) if self.is_installed else _IMPORTER.run(self)
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"cannot import {self.name} from {self.folder}: {self.describe(error)}\n"
                "Correct the name or the module."
            ) from error
        if not callable(found):
            raise ConfigError(
                f"{self.name} is a {type(found).__name__}, which cannot be called. Name a "
                "function or class."
            )
        return found


class CodeFinder:
    """Looks up each name once, however many entries use it. Later edits are not noticed."""

    def __init__(self) -> None:
        self._found: dict[object, UserCode] = {}

    def __call__(self, named: PythonCode) -> UserCode:
        key = named.python, named.folder
        if key not in self._found:
            self._found[key] = UserCode.find(named.name, named.folders())
        return self._found[key]


def portable_fields(named: PythonCode) -> Json:
    """Return the fields of `named` with its module's folder added, so they work in any folder."""
    fields = named.model_dump(exclude_unset=True, exclude={"folder"})
    folder = UserCode.find(named.name, named.folders()).folder
    return fields | {"folder": str(folder)} if folder in named.folders() else fields


def _search_path(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    yield from folders
    package = module.partition(".")[0]
    # Only `find_spec` knows editable installs, but it gives an imported module wherever that lies.
    is_user_code = package in _IMPORTER.modules
    spec = PathFinder.find_spec(package) if is_user_code else importlib.util.find_spec(package)
    if spec is None:
        return
    for location in spec.submodule_search_locations or [spec.origin or ""]:
        yield Path(location).resolve().parent


def _read_module(folder: Path, name: str) -> _Module | None:
    base = folder.joinpath(*name.split("."))
    for path in (base / "__init__.py", base.with_suffix(".py")):
        if path.is_file():
            try:
                return _Module(path, path.read_bytes().replace(b"\r\n", b"\n"))
            except OSError as error:
                raise ConfigError(
                    f"cannot read {path} ({error}). Check the file's permissions."
                ) from None
    return _Module(base, b"") if base.is_dir() else None


def _with_imports(folder: Path, first: str) -> dict[str, _Module]:
    """The module `first`, with all in `folder` that it imports, directly or through others.

    Of a folder of installed packages, only the package of `first` counts as the user's code.
    """
    package, is_shared = first.partition(".")[0], folder.name in _INSTALL_FOLDERS
    modules: dict[str, _Module] = {}
    pending = [first]
    while pending:
        name = pending.pop()
        outermost = name.partition(".")[0]
        if name in modules or (outermost != package and (is_shared or _is_library(outermost))):
            continue
        module = _read_module(folder, name)
        # A folder of data may be named like a library, so a bare folder counts only as a parent.
        is_parent = any(other.startswith(f"{name}.") for other in modules)
        if module and (module.path.suffix == ".py" or is_parent):
            modules[name] = module
            pending += filter(None, [name.rpartition(".")[0], *_imports(name, module)])
    return modules


def _is_library(package: str) -> bool:
    return package == "robomix" or package in sys.stdlib_module_names


def _imports(name: str, module: _Module) -> Iterator[str]:
    """Yield the modules that its import statements may refer to, including inside functions."""
    package = name if module.package_folder else name.rpartition(".")[0]
    # Importing the module reports such errors, with their line.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(module.text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    written = "." * node.level + (node.module or "")
                    parent = importlib.util.resolve_name(written, package)
                    yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


class _Loader(SourceFileLoader):
    """Runs the text that was hashed, and neither reads nor writes bytecode."""

    def __init__(self, name: str, module: _Module) -> None:
        super().__init__(name, str(module.path))
        self._text = module.text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._text, self.path)


class _Importer:
    """A finder for `sys.meta_path`. It stays there, for the imports inside functions."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.modules: dict[str, _Module] = {}
        self.loaded: dict[tuple[Path, str], Callable[..., Any]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None:
            return None
        folders = [str(module.package_folder)] if module.package_folder else None
        return importlib.util.spec_from_file_location(
            name, module.path, loader=_Loader(name, module), submodule_search_locations=folders
        )

    def run(self, code: UserCode) -> Any:
        """Import the modules again, without replacing copies that the user's program imported."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self.modules |= code.modules
        earlier = {name: sys.modules.pop(name) for name in code.modules if name in sys.modules}
        try:
            return pkgutil.resolve_name(code.name)
        finally:
            for name, module in earlier.items():
                if not isinstance(module.__loader__, _Loader):
                    sys.modules[name] = module


_IMPORTER = _Importer()
