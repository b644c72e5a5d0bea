"""Which source files a kernel's machine code depends on, and digests of them.

Numba's own cache key covers only the kernel's file, and so misses edits to imported kernels and
constants.
"""

import ast
import functools
import hashlib
import importlib.resources
import re
from pathlib import Path

_PACKAGE = Path(str(importlib.resources.files("hpcstruct")))
STORAGE = _PACKAGE / "jit/cache.py"
"""Every kernel's file imports this, but neither it nor its imports shape the machine code."""
_IMPORT = re.compile(r"^ *from hpcstruct([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def _read(source: Path) -> str:
    """The file as it was when first asked for. A later edit is not what this process runs."""
    return source.read_text(encoding="utf-8")


@functools.cache
def _imports_of(source: Path) -> list[Path]:
    """The files that `source` names in its `from hpcstruct... import` lines.

    Other forms of import are not followed, so tests/jit forbids them wherever a kernel is affected.
    """
    modules = []
    for module, names in _IMPORT.findall(_read(source)):
        modules += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    return [_files()[module] for module in dict.fromkeys(modules) if module in _files()]


@functools.cache
def _files() -> dict[str, Path]:
    """The package's files, by what follows `hpcstruct` in their modules' names."""
    names = {file: str(file)[len(str(_PACKAGE)) : -len(".py")] for file in _PACKAGE.rglob("*.py")}
    return {name.replace("/", ".").removesuffix(".__init__"): file for file, name in names.items()}


def hashed_files(source: Path) -> list[Path]:
    """`source` and the package's files that it imports, directly or through others."""
    reached, seen = [source], {source, STORAGE}
    for path in reached:
        reached += [found for found in _imports_of(path) if found not in seen]
        seen.update(_imports_of(path))
    return reached


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@functools.cache
def text_digest(source: Path) -> str:
    """A quick digest of `hashed_files`, which any edit changes."""
    return digest("".join(map(_read, hashed_files(source))))


def code_digest(source: Path) -> str:
    """A slower digest of `hashed_files`, which ignores comments, docstrings and layout."""
    return digest("".join(map(_syntax, hashed_files(source))))


@functools.cache
def _syntax(source: Path) -> str:
    return ast.dump(_DropDocstrings().visit(ast.parse(_read(source))))


class _DropDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
