"""`predict` on many files, against `predict` on each."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.prediction import many_files
from tests.formats.text.test_published import PLAIN, trained
from tests.support import call_command, run_command

NAMES = ["a/x.txt", "b/x.txt", "b/y.txt.gz"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained("plain.txt").save("model.h5")
    for count, name in enumerate(NAMES, 1):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        text = (PLAIN.replace("B-PER", "O") * count).encode()
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return tmp_path


def outputs(folder):
    found = {name: (folder / name).read_bytes() for name in NAMES}
    return [(gzip.decompress(d) if n.endswith(".gz") else d).decode() for n, d in found.items()]


def test_only_what_is_missing_damaged_or_stale_is_labelled_again(home, capsys):
    def labelled(*flags):
        call_command("predict", "model.h5", "in", "-o", "in/out", *flags)
        return int(capsys.readouterr().err.split(" file")[0].split()[-1])

    assert [labelled(), labelled()] == [3, 0]
    (home / "in/out/a/x.txt").write_text(PLAIN[:30])
    (home / "in/out/b/y.txt.gz").unlink()
    assert labelled() == 2
    assert outputs(home / "in/out") == [PLAIN, PLAIN * 2, PLAIN * 3]
    (home / "in/a/x.txt").write_text(PLAIN.replace("Jon", "Jan"))
    assert labelled() == 1
    trained("io.txt").save("model.h5")
    assert [labelled(), labelled("--n-best", 2), labelled("--n-best", 2)] == [3, 3, 0]


def test_ranks_share_the_files_and_a_bad_one_stops_no_other(home):
    (home / "in/bad.txt").write_text("a\tO\nb\tO\nc\tO\tO\n")
    arguments = "predict", "model.h5", "in/**/*.txt*", "-o", "out"
    first = run_command(*arguments, ranks=2, cwd=home, timeout=100)
    assert first.returncode == 2
    assert first.stderr.count("bad.txt, line 3: 2 columns expected") == 1
    assert outputs(home / "out") == [PLAIN, PLAIN * 2, PLAIN * 3]
    assert not (home / "out/bad.txt").exists()
    (home / "in/bad.txt").write_text(PLAIN)
    second = run_command(*arguments, ranks=2, cwd=home, timeout=100)
    assert "1 file to label; 3 already finished" in second.stderr
    assert (home / "out/bad.txt").read_text() == PLAIN


def test_nothing_is_overwritten(home):
    call_command("predict", "model.h5", "in/a/x.txt", "-o", "out/")
    for arguments, message in [
        (["in/b/x.txt", "-o", "out"], "this is the output of .*a/x.txt"),
        (["in", "-o", "in"], "would replace in/a/x.txt"),
        (["in/a", "in/b"], "Name one with -o"),
        (["in/a", "-", "-o", "out"], "a pipe cannot be one of many"),
        (["in", "-o", "model.h5"], "this is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            call_command("predict", "model.h5", *arguments)
    shutil.move("in", "moved")
    call_command("predict", "model.h5", "moved/a/x.txt", "-o", "out")
    assert (home / "out/x.txt").read_text() == PLAIN


def test_a_file_without_a_receipt_is_no_earlier_output(home):
    (home / "in/gold/a").mkdir(parents=True)
    (home / "in/gold/a/x.txt").write_text("Jon\tB-LOC\n")
    with pytest.raises(InputError, match=r"would replace in/gold/a/x\.txt, which is being read"):
        call_command("predict", "model.h5", "in", "-o", "in/gold")
    with pytest.raises(InputError, match=r"x\.txt: predict has no receipt"):
        call_command("predict", "model.h5", "in/a", "in/b", "-o", "in/gold")
    assert os.listdir(home / "in/gold") == ["a"]
    assert (home / "in/gold/a/x.txt").read_text() == "Jon\tB-LOC\n"


def test_inputs_within_the_output_folder_are_labelled(home, capsys):
    (home / "extra.txt").write_text(PLAIN)
    for said in "3 files to label; 0 already", "0 files to label; 3 already":
        call_command("predict", "model.h5", "in/b", "extra.txt", "-o", "in")
        assert said in capsys.readouterr().err
    assert (home / "in/in/b/x.txt").read_text() == PLAIN * 2
    (home / "in/in/b/new.txt").write_text(PLAIN)
    call_command("predict", "model.h5", "in/in/b", "extra.txt", "-o", "in")
    assert "3 files to label; 1 already" in capsys.readouterr().err


def test_a_kill_just_after_an_output_leaves_it_known_as_one(home, monkeypatch):
    def digest_of_inputs(path, digest_of=many_files.digest_of):
        if "out" in Path(path).parts:
            raise KeyboardInterrupt
        return digest_of(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(many_files, "digest_of", digest_of_inputs)
        call_command("predict", "model.h5", "in", "-o", "in/out")
    assert list((home / "in/out").glob("[ab]/*"))
    call_command("predict", "model.h5", "in", "-o", "in/out")
    assert outputs(home / "in/out") == [PLAIN, PLAIN * 2, PLAIN * 3]
    assert not (home / "in/out/out").exists()
