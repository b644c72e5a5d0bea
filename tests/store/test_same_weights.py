"""However a corpus is cut, packed, stored or shared, it trains the model of one file in memory."""

import json
import shutil

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.formats.hdf5 import read_tree
from tests.store.tiny import SENTENCES, shrink
from tests.support import SAMPLE, TWO_NODES, call_command, launch, model_weights, read_metrics

TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
ROWS = [[row.split("\t") for row in each.split("\n") if row[:1].isdigit()] for each in SENTENCES]
WORDS = [[row for row in rows if row[0].isdigit()] for rows in ROWS]


def train(out, *flags):
    assert call_command("train", "--epochs", 2, "--out", out, *flags) == 0


def assert_same(out, reference):
    found, expected = (read_tree(each / "model.h5", "model") for each in (out, reference))
    np.testing.assert_array_equal(found["weights"], expected["weights"])
    assert found["weights"].any()
    scores = [[line["dev"] for line in read_metrics(each)] for each in (out, reference)]
    assert scores[0] == scores[1]
    names = [list(api.load(each).named_weights()) for each in (out, reference)]
    assert names[0] == names[1]


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "beam-tagger"],
        ["--model", "beam-tagger", "--max-features", 900, "--shuffle-window", 300],
        ["--model", "chain", "--label", "xpos", "--min-count", 2, "--pairs", "observed"],
        ["--model", "chain", "--label", "misc:SpaceAfter", "--parallel", "lockfree"],
        ["--model", "beam-parser"],
        ["--model", "graph-parser"],
    ],
)
def test_files_in_memory_and_in_a_store_equal_the_joined_file(tmp_path, folder, monkeypatch, flags):
    train(tmp_path / "joined", *flags, "--train", TRAIN, "--dev", DEV)
    train(tmp_path / "memory", *flags, "--train", folder, "--dev", DEV)
    assert_same(tmp_path / "memory", tmp_path / "joined")
    shrink(monkeypatch)
    for name, data in (("folder", folder), ("ranges", TRAIN)):
        train(tmp_path / name, *flags, "--train", data, "--dev", DEV)
        assert_same(tmp_path / name, tmp_path / "joined")
        assert not (tmp_path / name / "encoded").exists()


def chunk_tag(row):
    return {"DET": "B-NP", "PRON": "B-NP", "NOUN": "B-N", "VERB": "B-VP"}.get(row[3], "O")


def as_columns(rows):
    return "".join(f"{row[1]} {row[4]} {chunk_tag(row)}\n" for row in rows) + "\n"


def as_crfsuite(rows):
    """Only a few sentences have values, so most blocks have none."""
    value = f"\tlength:{len(rows) / 9}" * (len(rows) > 12)
    lines = (
        f"{row[3]}\tw={row[1].replace(':', '')}\tx={row[4][0].isalpha()}{value}\n" for row in rows
    )
    return "@weight:2\n" * (len(rows) == 5) + "".join(lines) + "\n"


def as_json(rows):
    return (
        json.dumps({"tokens": [row[1] for row in rows], "tags": list(map(chunk_tag, rows))}) + "\n"
    )


def as_partial(rows):
    return "".join(f"{row[1]} {'?' if len(rows) > 11 else chunk_tag(row)}\n" for row in rows) + "\n"


@pytest.mark.parametrize(
    ("write", "flags"),
    [
        (as_columns, ["--tag-scheme", "bioes"]),
        (as_crfsuite, []),
        (as_json, ["--learner", "mira"]),
        (as_partial, ["--unknown-label", "?"]),
    ],
)
def test_other_formats_and_a_dev_share_go_through_the_store(tmp_path, monkeypatch, write, flags):
    (data := tmp_path / "data").write_text("".join(map(write, WORDS)))
    job = "--model", "chain", "--train", data, "--dev-share", 0.3, *flags
    train(tmp_path / "memory", *job)
    shrink(monkeypatch)
    train(tmp_path / "stored", *job, "--encoded", tmp_path / "encoded")
    assert len(list(tmp_path.glob("encoded/*/dev.*.h5"))) > 5
    assert_same(tmp_path / "stored", tmp_path / "memory")
    assert ("f1" in read_metrics(tmp_path / "stored")[0]["dev"]) == (write in (as_columns, as_json))


def test_a_dev_share_is_the_same_as_naming_those_sentences(tmp_path, capsys):
    golden = (5**0.5 - 1) / 2
    is_dev = [(number + 1) * golden % 1 < 0.2 for number in range(len(SENTENCES))]
    assert abs(sum(is_dev) - 0.2 * len(SENTENCES)) < 2
    for name, wanted in (("train", False), ("dev", True)):
        chosen = (text for text, side in zip(SENTENCES, is_dev, strict=True) if side == wanted)
        (tmp_path / name).write_text("".join(chosen))
    job = "--model", "beam-tagger", "--train"
    train(tmp_path / "named", *job, tmp_path / "train", "--dev", tmp_path / "dev")
    train(tmp_path / "shared", *job, TRAIN, "--dev-share", 0.2)
    assert f"dev: {sum(is_dev)} sentences" in capsys.readouterr().out
    assert_same(tmp_path / "shared", tmp_path / "named")


def test_lbfgs_and_a_warm_start_go_through_the_store(tmp_path, monkeypatch):
    train(tmp_path / "old", "--model", "chain", "--train", DEV)
    job = "--warm-start", tmp_path / "old", "--learner", "lbfgs", "--train", TRAIN
    train(tmp_path / "memory", *job)
    shrink(monkeypatch)
    train(tmp_path / "stored", *job)
    found, expected = (model_weights(tmp_path / name) for name in ("stored", "memory"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_several_files_of_arrays_are_joined(tmp_path):
    chance = np.random.default_rng(0)
    features = chance.normal(size=(60, 3))
    labels = (features[:, 0] > 0).astype(int)
    for name, rows in (("a", slice(20)), ("b", slice(20, 60)), ("whole", slice(60))):
        lengths = np.full(len(labels[rows]) // 5, 5)
        np.savez(tmp_path / f"{name}.npz", X=features[rows], y=labels[rows], lengths=lengths)
    job = "--model", "chain", "--dev-share", 0.25, "--train"
    train(tmp_path / "joined", *job, tmp_path / "whole.npz")
    train(tmp_path / "parts", *job, tmp_path / "[ab].npz")
    assert_same(tmp_path / "parts", tmp_path / "joined")


def test_python_and_job_files_take_lists(tmp_path, folder):
    names = ["parts/a*", "parts/b", "parts/c.xz"]
    (job := tmp_path / "job.toml").write_text(f'model = "beam-tagger"\ntrain = {names}\nepochs = 1')
    settings = {"model": "beam-tagger", "epochs": 1}
    expected = list(api.train(train=TRAIN, **settings).named_weights())
    assert list(api.train(job).named_weights()) == expected
    paths = [tmp_path / name for name in names]
    assert list(api.train(train=paths, **settings).named_weights()) == expected


@pytest.mark.parametrize(("ranks", "env"), [(2, None), (5, TWO_NODES)])
def test_any_number_of_ranks_and_nodes_gives_the_same_store(tmp_path, folder, ranks, env):
    job = "--model", "beam-tagger", "--dev-share", 0.2, "--max-features", 4000
    job += "--shuffle-window", 400
    train(tmp_path / "one", *job, "--train", TRAIN)
    line = ["-m", "tests.store.tiny", *job, "--epochs", 2, "--train", folder]
    done = launch([*line, "--out", tmp_path / "many"], ranks=ranks, env=env)
    assert done.returncode == 0 and "encoded:" in done.stdout, done.stderr
    assert "--max-features dropped" in done.stdout
    assert_same(tmp_path / "many", tmp_path / "one")


def test_a_run_resumes_with_its_data_saved_in_another_way(tmp_path, folder, monkeypatch):
    job = "--model", "beam-tagger", "--dev", DEV, "--train"
    train(tmp_path / "whole", *job, TRAIN, "--epochs", 4)
    train(tmp_path / "resumed", *job, folder)
    shutil.rmtree(folder)
    train(tmp_path / "resumed", *job, TRAIN, "--epochs", 3)
    shrink(monkeypatch)
    train(tmp_path / "resumed", *job, TRAIN, "--epochs", 4)
    assert_same(tmp_path / "resumed", tmp_path / "whole")
