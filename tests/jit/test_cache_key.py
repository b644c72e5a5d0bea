"""A kernel is compiled again after an edit to any file that it takes code or constants from."""

import ast
import importlib.util
import shutil

import pytest

from hpcstruct.jit.sources import STORAGE, hashed_files
from tests.support import ROOT, launch


def imported_files(source):
    """The package's files that `source` imports, by any form of import statement."""
    package = ".".join(source.parent.relative_to(ROOT).parts)
    modules = []
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    stems = [ROOT.joinpath(*module.split(".")) for module in modules]
    files = {file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")}
    return {file for file in files if file.is_file()}


def test_the_key_covers_every_file_that_a_kernel_s_file_imports():
    """To fix a failure, write the import as `from hpcstruct.x import y`."""
    compiler = ROOT / "hpcstruct/jit/compiled.py"
    imports = {source: imported_files(source) for source in (ROOT / "hpcstruct").rglob("*.py")}
    with_kernels = [source for source, files in imports.items() if compiler in files]
    assert len(with_kernels) > 30
    missed = set()
    for source in with_kernels:
        hashed = set(hashed_files(source))
        missed |= {(file, other) for file in hashed for other in imports[file] - hashed}
    assert {other for _, other in missed} == {STORAGE}, missed


@pytest.mark.parametrize(
    "statement",
    [
        "from hpcstruct.probe.values import VALUE",
        "from hpcstruct.probe import VALUE",
        "from hpcstruct.probe import (\n    values,\n)\nVALUE = values.VALUE",
        "if True:\n    from hpcstruct.probe.values import VALUE",
    ],
    ids=["direct", "re-exported", "module", "indented"],
)
def test_an_edit_to_an_imported_constant_reaches_a_cached_kernel(statement, tmp_path):
    package = tmp_path / "hpcstruct"
    shutil.copytree(ROOT / "hpcstruct/jit", package / "jit")
    shutil.copytree(ROOT / "hpcstruct/core", package / "core")
    (package / "__init__.py").touch()
    (package / "probe").mkdir()
    (package / "probe/__init__.py").write_text("from hpcstruct.probe.values import VALUE\n")
    (package / "user.py").write_text(
        f"from hpcstruct.jit.compiled import kernel\n{statement}\n"
        "@kernel\ndef value():\n    return VALUE\n"
    )
    program = ["-B", "-c", "from hpcstruct.user import value; print(value())"]
    env = {"HPCSTRUCT_CACHE": str(tmp_path / "cache")}
    for value in ("1", "2"):
        (package / "probe/values.py").write_text(f"VALUE = {value}\n")
        assert launch(program, env=env, cwd=tmp_path).stdout.strip() == value
        assert list((tmp_path / "cache").rglob("*.nbc"))
