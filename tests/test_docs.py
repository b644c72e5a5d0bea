"""The manual's examples. A block is run if its fence says so: ```python run, or ```sh run.

A page's blocks run in order in a folder of its own, and its Python blocks share their variables.
The folder starts with the files of `workspace`, and with `jobs`, `examples` and `data/sample`.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from hpcstruct import api, sklearn
from tests.api.samples import fields
from tests.support import ROOT, SAMPLE, launch

BLOCK = re.compile(r"^```(\w+) run\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The sample as {train,dev,test}.{conllu,txt}, and runs/tagger and runs/parser."""
    folder = tmp_path_factory.mktemp("docs")
    for name, part in (("train", "train"), ("dev", "dev"), ("test", "dev")):
        shutil.copy(SAMPLE / f"{part}.conllu", folder / f"{name}.conllu")
        rows = ["".join(f"{w['form']} {w['upos']}\n" for w in words) for words in fields(part)]
        (folder / f"{name}.txt").write_text("\n".join(rows))
    for name in ("jobs", "examples", "data/sample"):
        shutil.copytree(ROOT / name, folder / name)
    for name, model in (("tagger", "chain"), ("parser", "beam-parser")):
        api.train(model=model, epochs=3, out=folder / "runs" / name, progress="none")
    command = folder / "bin/hpcstruct"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m hpcstruct "$@"\n')
    command.chmod(0o755)
    return folder


def run_shell(script, folder):
    path = os.pathsep.join(
        [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    become_shell = (
        "import os, sys; os.execvp('bash', ['bash', '-eo', 'pipefail', '-c', sys.argv[1]])"
    )
    done = launch(["-c", become_shell, script], env={"PATH": path}, cwd=folder)
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_a_page_s_examples_run(page, workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text(), {"__name__": __name__}
    for block in BLOCK.finditer(text):
        assert block[1] in ("python", "sh")
        if block[1] == "sh":
            run_shell(block[2], tmp_path)
        else:
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + block[2], str(page), "exec"), variables)


def test_the_manual_lists_every_promised_name():
    text = (ROOT / "docs/api.md").read_text()
    members = [name for kind in (api.Predictor, api.Structure) for name in vars(kind)]
    promised = [*api.__all__, *sklearn.__all__, *sklearn.metrics.__all__, *sklearn.scorers.__all__]
    # `tagger_` only refuses, and scikit-learn adds `set_fit_request`.
    members += vars(sklearn.CRF).keys() - {
        *sklearn.CRF().get_params(),
        "tagger_",
        "set_fit_request",
    }
    names = [name for name in promised + members if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", text)] == []
