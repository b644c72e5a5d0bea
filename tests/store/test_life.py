"""A store's reuse, its damage, stops while it is made, and the errors of its files."""

import errno
import gzip
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.mpi.team import Team
from hpcstruct.runs.stop import StopRequest
from hpcstruct.store import writing
from hpcstruct.store.scratch import Scratch
from hpcstruct.store.sources import Source
from hpcstruct.train import main
from tests.store.tiny import SENTENCES, shrink
from tests.support import SAMPLE, TWO_NODES, call_command, launch, model_weights

JOB = "--model", "beam-tagger", "--epochs", "1"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_text("".join(SENTENCES))


def train(out, *flags):
    return call_command(
        "train", *JOB, "--train", "data", "--encoded", "store", "--out", out, *flags
    )


def test_the_arrays_are_npy_files(tmp_path):
    train("a")
    (offsets,), (bounds,) = (
        tmp_path.glob(f"store/*/train.*{n}.npy") for n in ("offsets", "bounds")
    )
    assert len(np.load(offsets)) == len(SENTENCES) + 1
    assert len(np.load(bounds)) == 2 * np.load(offsets)[-1] + 1
    assert not list(tmp_path.glob("store/*/scratch"))


def test_jobs_share_a_store_unless_their_features_differ(tmp_path, capsys):
    train("a")
    train("b", "--beam", 2, "--seed", 3, "--learner", "perceptron")
    assert "encoded: reusing" in capsys.readouterr().out
    call_command(
        "train",
        *JOB,
        "--train",
        "data",
        "--out",
        "c",
        "--beam",
        2,
        "--seed",
        3,
        "--learner",
        "perceptron",
    )
    np.testing.assert_array_equal(model_weights("b"), model_weights("c"))
    train("d", "--min-count", 2)
    assert len(list(tmp_path.glob("store/*"))) == 2


def test_a_changed_source_is_noticed_though_its_size_and_time_are_not(tmp_path):
    train("a")
    data, status = tmp_path / "data", os.stat("data")
    data.write_text(data.read_text().replace("\tthe\tthe\t", "\tteh\tthe\t", 1))
    os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="the data of --train has changed"):
        train("a", "--epochs", 2)


@pytest.mark.parametrize("name", ["node_rows", "node_bounds", "gold", "offsets", "cut short"])
def test_damage_is_refused_and_then_mended(tmp_path, name):
    train("whole", "--epochs", 2)
    train("a")
    (file,) = tmp_path.glob(f"store/*/train.{name.replace('cut short', 'gold')}.npy")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0x40
    file.write_bytes(data[:500] if name == "cut short" else data)
    with pytest.raises(HpcstructError, match=f"{file.name}: the encoded corpus is damaged"):
        train("a", "--epochs", 2)
    before = files_of(file.parent)
    assert train("a", "--epochs", 2) == 0
    np.testing.assert_array_equal(model_weights("a"), model_weights("whole"))
    assert files_of(file.parent) == before and "index.h5" in before


def files_of(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["index.h5", "dev.0.h5", "train.gold.npy"])
def test_a_read_that_fails_once_changes_nothing(tmp_path, monkeypatch, capsys, name):
    train("a", "--dev-share", 0.2)
    (folder,) = tmp_path.glob("store/*")
    before = files_of(folder)

    def failing(path, *how, **more):
        if str(path).endswith(name):
            raise OSError(errno.EIO, "Input/output error")
        return open(path, *how, **more)

    with monkeypatch.context() as patch, pytest.raises(HpcstructError, match="Try again"):
        patch.setattr(Path, "open", failing)
        patch.setattr("hpcstruct.store.paging.open", failing, raising=False)
        train("b", "--dev-share", 0.2)
    assert train("b", "--dev-share", 0.2) == 0 and "reusing" in capsys.readouterr().out
    assert files_of(folder) == before


def test_blocks_are_synced_before_they_are_recorded(tmp_path, monkeypatch):
    synced, records, put = {}, [], Scratch.put_tree

    def sync(number):
        synced[os.fstat(number).st_ino] = os.fstat(number).st_size

    def record(scratch, name, *more, **how):
        if name.endswith(".written") or name == "index":
            files = [path.stat() for path in tmp_path.glob("store/*/*.*") if path.name[0] != "."]
            records.append(all(synced.get(each.st_ino) == each.st_size for each in files))
        put(scratch, name, *more, **how)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(Scratch, "put_tree", record)
    monkeypatch.setattr(writing, "SECONDS_BETWEEN_SAVES", 0)
    train("a", "--dev-share", 0.2)
    assert len(records) > 8 and all(records)


def test_a_folder_that_each_node_has_for_itself_is_not_shared(tmp_path):
    line = ["-m", "tests.store.tiny", *JOB, "--train", tmp_path / "data", "--encoded", "store"]
    line += ["--out", tmp_path / "a"]
    assert launch([*line, "--out", "whole"], cwd=tmp_path).returncode == 0
    (folder,) = tmp_path.glob("store/*")
    for node in ("one", "two"):
        (tmp_path / node / "store" / folder.name).mkdir(parents=True)
    second = [":", "-n", 1, "-wdir", tmp_path / "two", sys.executable, *line]
    done = launch([*line, *second], ranks=1, env=TWO_NODES, cwd=tmp_path / "one")
    assert done.returncode == 0 and "some nodes cannot see" in done.stderr, done.stderr
    np.testing.assert_array_equal(model_weights("a"), model_weights("whole"))


class StopAfter(StopRequest):
    def __init__(self, looks):
        super().__init__()
        self.looks = looks

    @property
    def reason(self):
        self.looks -= 1
        return "SIGUSR1" if self.looks < 0 else None


def test_stops_all_through_loading_lose_no_block(monkeypatch, capsys):
    call_command("train", *JOB, "--train", "data", "--out", "whole")
    read, encoded = [], []
    blocks, write_round = Source.blocks, writing._Writer.write_round
    monkeypatch.setattr(Source, "blocks", lambda *a: read.append(str(a[1])) or blocks(*a))
    monkeypatch.setattr(
        writing._Writer, "write_round", lambda *a: encoded.append(a[0].done) or write_round(*a)
    )
    looks = 1
    while main([*JOB, "--train", "data", "--out", "a"], Team(), StopAfter(looks)):
        looks += 7
    assert capsys.readouterr().out.count("while loading") > 8
    assert len(read) == len(set(read)) > 8 and encoded == list(range(len(read)))
    np.testing.assert_array_equal(model_weights("a"), model_weights("whole"))


def test_two_jobs_start_at_once_and_one_encodes(tmp_path):
    line = ["-m", "tests.store.tiny", *JOB, "--train", "data", "--encoded", "store", "--out"]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda out: launch([*line, out], cwd=tmp_path), "ab"))
    assert [run.returncode for run in runs] == [0, 0], runs
    assert sorted("reusing" in run.stdout for run in runs) == [False, True]
    np.testing.assert_array_equal(model_weights("a"), model_weights("b"))


@pytest.mark.parametrize(
    ("model", "old", "new", "message"),
    [
        ("beam-tagger", r"\t_\n", "\n", "10 columns expected, 9 found"),
        ("beam-parser", r"\t0\troot", r"\t99\troot", "head 99"),
        ("beam-tagger", r"\t0\troot", "\t0\t\udcff", "not UTF-8"),
    ],
)
def test_an_error_in_a_later_range_names_its_line(tmp_path, monkeypatch, model, old, new, message):
    before, spoilt = "".join(SENTENCES[:100]), SENTENCES[100]
    line = (before + spoilt[: re.search(old, spoilt).start()]).count("\n") + 1
    before, line = before * 9, line + 8 * before.count("\n")
    text = before + re.sub(old, new, spoilt, count=1) + "".join(SENTENCES[101:])
    (tmp_path / "data").write_text(text, errors="surrogateescape")
    monkeypatch.setattr("hpcstruct.formats.text.scanning.decoding.CHUNK_BYTES", 4096)
    with pytest.raises(InputError, match=f"^data, line {line}: .*{message}"):
        train("a", "--model", model)


def test_a_fault_that_the_survey_finds_names_its_file_and_line(tmp_path, caplog):
    rows = "a B-X\nb I-X\n\n"
    (tmp_path / "1").write_text(rows * 300)
    (tmp_path / "2").write_text(rows * 700 + "b I-X\n\n" + rows * 9)
    train("a", "--model", "chain", "--train", "1", "2")
    assert "2, line 2101: 'I-X' opens a sentence" in caplog.text


def test_an_error_on_another_rank_is_printed_once(tmp_path):
    (tmp_path / "other").write_text("a X\nb Y\n\n" * 50)
    line = ["-m", "tests.store.tiny", *JOB, "--train", "data", "other", "--out", "a"]
    done = launch(line, ranks=3, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("error: other, line 1: 10 columns") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train", "two", "three"], "three, line 1: 3 columns found, but the files before it"),
        (["--train", "*.none"], "no file matches this pattern"),
        (["--train", "two", "/missing"], "missing: there is no such file"),
        (["--train", "empty", "empty"], "there are no sentences"),
        (["--dev-share", 0.0001], "leaves train or dev empty"),
        (["--dev-share", 1], "leaves train or dev empty"),
        (["--dev-share", 0.1, "--dev", "data"], "both give dev data"),
        (["--model", "lattice", "--train", "two", "three"], "several paths needs a model that"),
    ],
)
def test_bad_use_is_refused(tmp_path, flags, message):
    for name, text in (("two", "a X\n"), ("three", "a b X\n"), ("empty", "")):
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        train("a", *flags)


@pytest.mark.parametrize("name", ["job.toml", "job"])
def test_a_job_file_may_follow_the_data_and_a_repeated_flag_warns(tmp_path, capsys, name):
    (tmp_path / name).write_text('model = "beam-tagger"\nepochs = 1')
    call_command(
        "train", "--train", "missing", "--train", SAMPLE / "dev.conllu", name, "--out", "a"
    )
    said = capsys.readouterr()
    assert "only the last --train counts" in said.err and "epoch 1/1" in said.out


def test_a_job_that_cannot_fit_is_refused_before_it_reads(monkeypatch, tmp_path):
    monkeypatch.setattr("hpcstruct.training.sizing.estimate.node_memory", lambda: 10**6)
    with pytest.raises(InputError, match="to load its data, but may use 1 MB"):
        train("a")
    assert not list(tmp_path.glob("store/*/*"))


def test_a_stop_inside_one_packed_file_keeps_its_blocks(tmp_path, monkeypatch):
    call_command("train", *JOB, "--train", "data", "--out", "whole")
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "data").read_bytes()))
    monkeypatch.setattr("hpcstruct.formats.text.scanning.decoding.CHUNK_BYTES", 2048)
    stored, put = [], Scratch.put_tree
    monkeypatch.setattr(Scratch, "put_tree", lambda *a, **k: stored.append(a[1]) or put(*a))
    assert main([*JOB, "--train", "packed", "--out", "a"], Team(), StopAfter(3)) == 75
    assert "train.0.3" in stored and "train.0.6" not in stored
    assert call_command("train", *JOB, "--train", "packed", "--out", "a") == 0
    assert stored.count("train.0.3") == stored.count("train.0.6") == 1
    np.testing.assert_array_equal(model_weights("a"), model_weights("whole"))


@pytest.mark.parametrize(
    "texts",
    [
        ["a\t\tp\tX\nb\t\tq\tY\n\n", "c\tr\t\tX\nd\ts\t\tY\n\n"],
        ["a\tX\nb\tY\n\n", "c d\tX\ne f\tY\n\n"],
        ["# global.columns = ID FORM UPOS\n1\ta\tX\n2\tb\tY\n\n", "1\tc\tY\n\n"],
    ],
)
def test_a_small_file_is_read_as_its_part_of_the_whole_would_be(tmp_path, texts):
    (tmp_path / "parts").mkdir()
    for name, text in (*zip(("parts/1", "parts/2"), texts, strict=True), ("whole", "".join(texts))):
        (tmp_path / name).write_text(text)
    (tmp_path / "parts/README.md").write_text("Some words")
    for _ in range(2):  # The second run finds its own output among the data.
        call_command("train", *JOB, "--train", "parts", "--encoded", "parts", "--out", "parts/a")
    call_command("train", *JOB, "--train", "whole", "--out", "b")
    np.testing.assert_array_equal(model_weights("parts/a"), model_weights("b"))


def test_files_that_name_their_columns_differently_are_refused(tmp_path):
    for name in ("POS NER", "NER POS"):
        (tmp_path / name).write_text(f"# global.columns = FORM {name}\na\tX\tO\n")
    with pytest.raises(InputError, match="its columns are form, ner, pos"):
        train("a", "--train", "POS NER", "NER POS")


def test_a_jackknife_takes_several_files_and_uses_the_store(folder):
    job = "--model", "beam-parser", "--jackknife", 2, "--epochs", 1, "--dev-share", 0.1
    assert call_command("train", *job, "--train", folder, "--encoded", "store", "--out", "a") == 0
    assert list(Path("store").glob("*/index.h5"))
