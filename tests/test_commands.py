"""What all commands share: help, the version, and ending quietly."""

import os
import re
import signal
import subprocess
import sys

import pytest

import hpcstruct
from hpcstruct import __main__ as entry
from hpcstruct.command import Answered
from tests.support import ROOT, call_command, launch


def answer(name, flag):
    with pytest.raises(Answered) as answered:
        call_command(name, flag)
    return str(answered.value)


@pytest.mark.parametrize("name", entry.COMMANDS)
def test_help_has_examples_and_the_manual_has_every_flag(name):
    assert answer(name, "--version").strip() == f"hpcstruct {hpcstruct.__version__}"
    text, _, examples = answer(name, "--help").partition("examples:")
    assert f"hpcstruct {name} " in examples
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    flags = set(re.findall(r"^  (?:-\w.*, )?--([\w-]+)", text, re.MULTILINE)) - {"version"}
    spellings = (f"--(no-)?{flag}(?![\\w-])|`{flag.replace('-', '_')}`" for flag in flags)
    assert [each for each in spellings if not re.search(each, manual)] == []


def test_help_is_a_command_too():
    assert launch(["-m", "hpcstruct", "help", "info"]).stdout.startswith("usage: hpcstruct info")


@pytest.mark.parametrize("arguments", [["--help"], ["info", "--help"]], ids=" ".join)
@pytest.mark.parametrize("closed", ["the pipe", "standard output"])
def test_nowhere_to_write_gives_no_traceback(arguments, closed):
    reader, writer = os.pipe()
    os.close(reader)
    script = 'exec "$@"' + " >&-" * (closed == "standard output")
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "hpcstruct", *arguments]
    with open(writer) as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, cwd=ROOT, timeout=60)
    assert done.stderr == b""
    assert done.returncode in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE)


def test_ctrl_c_before_a_command_starts(monkeypatch):
    monkeypatch.setattr("sys.argv", ["hpcstruct", "predict"])
    monkeypatch.setattr("runpy.run_module", lambda *_, **__: signal.default_int_handler(0, None))
    assert entry.main() == 128 + signal.SIGINT
