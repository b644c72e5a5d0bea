"""The import rules of docs/architecture.md."""

import ast
import graphlib
import re

from tests.support import ROOT

PACKAGE = ROOT / "hpcstruct"
LAYERS = [
    "jit",
    "core",
    "formats",
    "scoring",
    "decoders",
    "models",
    "learners",
    "mpi",
    "parallel",
    "runs",
    "store",
    "selection",
    "prediction",
    "corpora",
    "encoder",
    "training",
    "workflows",
    "reporting",
]
FOOTING = {("core", "lock"), ("core", "atomic")}
"""These import nothing else of the package, so even `jit` may use them."""


def imports():
    """(the importing file's folders, the imported name's parts) for the whole package."""
    for path in sorted(PACKAGE.rglob("*.py")):
        folders = path.relative_to(PACKAGE).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((folders, (*node.module.split("."), a.name)) for a in node.names)
            elif isinstance(node, ast.Import):
                yield from ((folders, tuple(alias.name.split("."))) for alias in node.names)


def folders_of(name):
    count = max(n for n in range(len(name) + 1) if PACKAGE.joinpath(*name[:n]).is_dir())
    return name[:count]


def inner_imports():
    """(the importing folders, the imported folders). The commands lie in no folder."""
    found = {
        (source, folders_of(name[1:]))
        for source, name in imports()
        if name[0] == "hpcstruct"
        and name[1:] not in [(), ("__version__",)]
        and name[1:3] not in FOOTING
    }
    assert len(found) > 100
    return found


def height(folders):
    """The commands and the API stand above every listed layer."""
    return LAYERS.index(folders[0]) if folders and folders[0] in LAYERS else len(LAYERS)


def test_every_folder_has_a_layer():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == {*LAYERS, "api", "sklearn"}


def test_imports_point_down():
    assert {edge for edge in inner_imports() if height(edge[1]) > height(edge[0])} == set()


def test_the_footing_rests_on_itself():
    for folder, file in FOOTING:
        text = (PACKAGE / folder / f"{file}.py").read_text()
        assert set(re.findall(r"hpcstruct\.(\w+)\.(\w+)", text)) <= FOOTING


def test_learners_and_mpi_know_no_model():
    sources = {source[0] for source, target in inner_imports() if source and "models" in target}
    assert not sources & {"learners", "mpi"}


def test_a_model_imports_only_from_its_own_folder_and_its_family():
    def is_allowed(source, target):
        shared = target[: target.index("features")] if "features" in target else target
        return source[: len(shared)] == shared

    edges = {edge for edge in inner_imports() if edge[0][:1] == edge[1][:1] == ("models",)}
    assert {edge for edge in edges if not is_allowed(*edge)} == set()


def test_no_layer_above_asks_which_model_it_has():
    """The drop-in is a chain by definition, the API hands out `Structure`, a workflow trains
    the pipeline, and the encoder's models are taggers and parsers."""
    outside = {
        (source[:1], target[1])
        for source, target in inner_imports()
        if target[:1] == ("models",) != source[:1] and len(target) > 1
    }
    assert outside == {
        (("sklearn",), "sequences"),
        (("api",), "custom"),
        (("workflows",), "pipeline"),
        (("workflows",), "trees"),
        (("workflows",), "sequences"),
        (("encoder",), "sequences"),
        (("encoder",), "trees"),
    }


def test_only_mpi_and_the_strategies_import_mpi4py():
    assert {source[0] for source, name in imports() if name[0] == "mpi4py"} <= {"mpi", "parallel"}


def test_no_files_import_each_other():
    """Imports inside functions and for type checking count too."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
        if path.stem != "__init__"
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                graph[name] |= named & files.keys()
    assert sum(map(len, graph.values())) > 1000
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_encoder_s_network_and_layers_import_torch():
    heavy = re.compile(r"^ *(import|from) (torch|transformers)", re.MULTILINE)
    found = {
        path.relative_to(PACKAGE)
        for path in PACKAGE.rglob("*.py")
        if heavy.search(path.read_text())
    }
    assert set(map(str, found)) == {"encoder/network.py", "encoder/layers.py"}
