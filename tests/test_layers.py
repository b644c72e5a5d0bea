import ast

from tests.support import ROOT

LAYERS = [
    {"core"},
    {"formats"},
    {"scoring"},
    {"inference", "features"},
    {"models"},
    {"learners"},
    {"parallel"},
    {"runs"},
    {"selection", "corpora"},
    {"training"},
    {"reporting"},
]
FORBIDDEN = {("learners", "models")}


def imports():
    """(the importing layer, the module imported, the file) for the whole package."""
    for path in sorted((ROOT / "hpcstruct").rglob("*.py")):
        layer = path.relative_to(ROOT / "hpcstruct").parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((layer, f"{node.module}.{alias.name}", path) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((layer, alias.name, path) for alias in node.names)


def height(layer):
    """Commands and the API stand above every listed layer."""
    if layer == "__version__":
        return 0
    return next((place for place, names in enumerate(LAYERS) if layer in names), len(LAYERS))


def test_imports_point_down():
    inner = [
        (a, name.split(".")[1], path) for a, name, path in imports() if name[:10] == "hpcstruct."
    ]
    assert len(inner) > 100
    assert [e for e in inner if height(e[1]) > height(e[0]) or e[:2] in FORBIDDEN] == []


def test_only_the_parallel_layer_imports_mpi():
    assert {layer for layer, name, _ in imports() if name.startswith("mpi4py")} == {
        "mpi",
        "parallel",
    }
