"""The files of tests/inputs through `train` and `predict`."""

import re
import shutil

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.scanning.decoding import read_chunks
from tests.formats.text.input_cases import CLEAN, INPUTS, REFUSED, SAME
from tests.support import call_command, model_weights, run_command

MODELS = {"trees": "beam-parser", "columns": "beam-tagger"}
PREDICTED_FIELDS = {"trees": slice(6, 9), "columns": slice(2, 3)}


def kind_of(name):
    return name.split("/")[0]


def training_flags(kind, path, out):
    return ["--model", MODELS[kind], "--train", path, "--out", out, "--epochs", 2]


@pytest.fixture(scope="module")
def clean_runs(tmp_path_factory):
    runs = {kind: tmp_path_factory.mktemp(kind) for kind in CLEAN}
    for kind, out in runs.items():
        assert call_command("train", *training_flags(kind, CLEAN[kind], out)) == 0
        assert model_weights(out).any()
    return runs


def without_predictions(kind, text):
    """Each line as fields and separators in turn, with the predicted fields of words blanked."""
    lines = [line for line in text.split("\n") if not re.match(r"\d+\.\d", line)]  # empty nodes
    rows = [re.split("(\t)" if kind == "trees" else r"(\s+)", line) for line in lines]
    places = PREDICTED_FIELDS[kind]
    for row in rows:
        if row[0].isdigit() if kind == "trees" else row[0] not in ("", "-DOCSTART-"):
            for place in range(places.start, places.stop):
                row[2 * place] = ""
    return rows


@pytest.mark.parametrize(("name", "encoding"), SAME)
def test_the_same_weights_and_predictions_as_the_clean_file(clean_runs, tmp_path, name, encoding):
    kind, path = kind_of(name), INPUTS / name
    flags = ["--encoding", encoding] if encoding else []
    call_command("train", *training_flags(kind, path, tmp_path / "run"), *flags)
    assert np.array_equal(model_weights(tmp_path / "run"), model_weights(clean_runs[kind]))

    model, found, wanted = clean_runs[kind] / "model.h5", tmp_path / "found", tmp_path / "wanted"
    call_command("predict", model, path, "-o", found, *flags)
    call_command("predict", model, CLEAN[kind], "-o", wanted)
    assert read_corpus(str(found)).fingerprint() == read_corpus(str(wanted)).fingerprint()
    before, after = "".join(read_chunks(str(path), encoding)), found.read_bytes().decode()
    assert without_predictions(kind, after) == without_predictions(kind, before)


def test_an_unannotated_file_is_parsed_in_place(clean_runs, tmp_path):
    path = shutil.copy(INPUTS / "trees/unannotated.conllu", tmp_path)
    call_command("predict", clean_runs["trees"] / "model.h5", path, "-o", path)
    assert np.count_nonzero(read_corpus(path).heads() == 0) == 4


def test_a_tagger_appends_a_missing_label_column(clean_runs, tmp_path):
    bare, model = tmp_path / "bare", clean_runs["columns"] / "model.h5"
    bare.write_text(re.sub(r" \S+\n", "\n", CLEAN["columns"].read_text()))
    call_command("predict", model, bare, "-o", tmp_path / "found")
    call_command("predict", model, CLEAN["columns"], "-o", tmp_path / "wanted")
    assert (tmp_path / "found").read_text() == (tmp_path / "wanted").read_text()


def test_empty_input_gives_empty_output(clean_runs, tmp_path):
    model, empty = clean_runs["trees"] / "model.h5", INPUTS / "trees/refused/empty.conllu"
    assert call_command("predict", model, empty, "-o", tmp_path / "out") == 0
    assert (tmp_path / "out").read_bytes() == b""


@pytest.mark.parametrize("name", REFUSED)
def test_training_is_refused_and_writes_no_model(tmp_path, name):
    # Training skips a sentence without a tree, so no single line is at fault.
    cause = ": no sentence has a whole tree" if "unannotated" in name else REFUSED[name]
    with pytest.raises(InputError, match=re.escape(name + cause)):
        call_command("train", *training_flags(kind_of(name), INPUTS / name, tmp_path))
    assert not list(tmp_path.glob("*.h5"))


@pytest.mark.parametrize("name", ["trees/refused/cycle.conllu", "columns/refused/ragged.txt"])
def test_two_ranks_print_one_refusal(tmp_path, name):
    done = run_command("train", *training_flags(kind_of(name), INPUTS / name, tmp_path), ranks=2)
    assert done.returncode == 2
    assert done.stderr.count(name + REFUSED[name]) == 1
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.glob("*.h5"))
