"""A digest of the code that a run depends on, so that an edit is never answered by an old run."""

import ast
import hashlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from importlib.util import find_spec
from numbers import Number
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)

import numpy as np
import torch
from torch import Tensor, nn

from seqrec_cli.versions import __version__

_PACKAGE = Path(__file__).parents[1]
# What every model trains and is validated with. A built-in model adds only its own files.
_SHARED_FOLDERS = ("kernels", "nn", "scoring", "evaluation", "training")


def code_digest(classes: Iterable[type], data: object = None) -> str:
    """Covers seqrec's training code, and the classes' files with the local files they import.

    A user's classes are also read as they are in memory: a notebook's have no file, and a file
    may have changed since it was imported. Installed libraries are left out. `data` is what the
    classes made of any files that they read.
    """
    bases = [base for each in classes for base in each.__mro__]
    code = _Code({base.__module__.partition(".")[0] for base in bases} - {"torch"})
    for base in bases:
        if base.__module__.startswith("seqrec_cli.models."):
            code.add_module(base.__module__)
        code.add(base)
    code.add(data)
    for content in sorted(code.files.values()):
        code.digest.update(content)
    return code.digest.hexdigest()[:16]


def preset_weights(build: Callable[[], nn.Module]) -> dict[str, bytes]:
    """A hash of each weight or buffer that a constructor does not draw at random."""

    def hashes() -> dict[str, bytes]:
        model = build()
        tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        as_bytes = {
            name: t.detach().to_dense().flatten().view(torch.uint8) for name, t in tensors.items()
        }
        return {
            name: hashlib.sha256(each.contiguous().numpy().data).digest()
            for name, each in as_bytes.items()
        }

    first, second = hashes(), hashes()
    return {name: value for name, value in first.items() if second.get(name) == value}


@cache
def _shared_digest() -> bytes:
    paths = sorted(path for name in _SHARED_FOLDERS for path in (_PACKAGE / name).rglob("*.py"))
    return hashlib.sha256(b"".join([__version__.encode(), *map(Path.read_bytes, paths)])).digest()


class _Code:
    def __init__(self, own_packages: set[str]) -> None:
        self.own_packages = own_packages  # the user's, even where pip installed them
        self.digest = hashlib.sha256(_shared_digest())
        self.files: dict[Path, bytes] = {}
        self.seen: dict[
            int, tuple[int, object]
        ] = {}  # holds each object, so that its id stays its own

    def is_local(self, module: str | None) -> bool:
        """A class made by `exec` claims the module builtins, and such a function has none."""
        package = (module or "builtins").partition(".")[0]
        if package == "seqrec_cli" or package in sys.stdlib_module_names - {"builtins"}:
            return False
        folders = {part for place in _places(package) for part in place.parts}
        return package in self.own_packages or not folders & {"site-packages", "dist-packages"}

    def add_module(self, name: str) -> None:
        if file := getattr(sys.modules.get(name), "__file__", None):
            self.add_file(Path(file))

    def add_file(self, path: Path) -> None:
        if path in self.files or path.suffix != ".py" or not path.is_file():
            return
        self.files[path] = path.read_bytes()
        for level, name in _imports(self.files[path]):
            parts = name.split(".")
            if level:
                roots = list(path.absolute().parents[level - 1 : level])
            elif name.startswith("seqrec_cli.models.") or self.is_local(name):
                roots = [place.parent for place in _places(parts[0])]
            else:
                continue
            for root in roots:
                for depth in range(1, len(parts) + 1):
                    place = root.joinpath(*parts[:depth])
                    self.add_file(place.with_name(f"{place.name}.py"))
                    if not place.is_relative_to(_PACKAGE):
                        self.add_file(place / "__init__.py")

    def add(self, value: object) -> None:
        """Add the value and all that it refers to, depth first."""
        pending = [value]
        while pending:
            value = pending.pop()
            if value is None or isinstance(value, str | bytes | Number | Enum | Path):
                self.digest.update(repr(value).encode())
            elif isinstance(value, tuple):
                pending += [*value, len(value)]
            elif id(value) in self.seen:
                self.digest.update(b"@%d" % self.seen[id(value)][0])
            else:
                self.seen[id(value)] = len(self.seen), value
                pending += self.parts_of(value)

    def parts_of(self, value: object) -> Iterable[object]:
        match value:
            case list():
                return value
            case set() | frozenset():
                return sorted(value, key=repr)
            case dict():
                return value.items()
            case Tensor():
                return [value.detach().cpu().double().numpy()]
            case np.ndarray():
                return (
                    value.tolist()
                    if value.dtype == object
                    else [hashlib.sha256(value.tobytes()).digest()]
                )
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case staticmethod() | classmethod() | MethodType():
                return [value.__func__]
            case property():
                return [value.fget]
            case partial():
                return [value.func, value.args, value.keywords]
            case FunctionType() if self.is_local(value.__module__):
                self.add_file(Path(value.__code__.co_filename))
                return _function_parts(value)
            case type() if self.is_local(value.__module__):
                self.add_module(value.__module__)
                return [value.__bases__, *_members(value)]
            case ModuleType() if self.is_local(value.__name__):
                self.add_module(value.__name__)
                return _members(value)
            case FunctionType() | BuiltinFunctionType() | np.ufunc() | type() | ModuleType():
                return [value.__name__]
            case _ if is_dataclass(value):
                return [type(value), *(getattr(value, each.name, None) for each in fields(value))]
        is_plain = isinstance(value, Namespace | SimpleNamespace)
        if is_plain or self.is_local(type(value).__module__):
            return [type(value), *_members(value)]
        # A library's decorator, such as cache or cached_property, holds the user's function.
        return [type(value), *(each for _, each in _members(value) if callable(each))]


def _members(value: object) -> list[tuple[str, object]]:
    """Its attributes, less the dunder data that Python adds as it runs."""
    members = getattr(value, "__dict__", {}).items()
    return [(name, each) for name, each in members if callable(each) or not name.startswith("__")]


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        yield from (function.__globals__.get(name) for name in code.co_names)


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each dotted name that the source imports, with its count of leading dots."""
    found = []
    with suppress(SyntaxError):  # The file may be half edited.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                found += [(0, each.name) for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = f"{node.module}." if node.module else ""
                found += [(node.level, start + each.name) for each in node.names]
    return found


def _places(package: str) -> list[Path]:
    """The folders of a top-level package, or the file of a module, without importing it."""
    with suppress(ValueError):  # A script or notebook has no spec.
        if spec := find_spec(package):
            return [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]
    return []
