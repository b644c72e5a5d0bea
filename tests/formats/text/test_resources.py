"""Vectors as they are downloaded, one way to decode a corpus, and comments that look like rows."""

import zipfile

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.resources.vectors import open_vectors
from tests.models.pipeline.samples import CASES
from tests.models.sequences.samples import write

VECTORS = {"dog": [0.5, -1.0, 2.0], "Тула": [1.0, 0.25, 0.0], "cat": [3.0, 1.5, -0.5]}
TEXT = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in VECTORS.items())


def read(path):
    file = open_vectors(str(path), None)
    return {w: row for batch in file.batches() for w, row in zip(*file.parse(batch), strict=True)}


def test_binary_zipped_and_glove_files_give_the_same_vectors(tmp_path):
    rows = b"".join(
        f"{w} ".encode() + np.array(row, "<f4").tobytes() + b"\n" for w, row in VECTORS.items()
    )
    (tmp_path / "binary").write_bytes(b"3 3\n" + rows)
    write(tmp_path, "glove", f"3 3\n{TEXT}<unk> 0.0 0.0 0.0\n")
    with zipfile.ZipFile(tmp_path / "zipped", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README", "Some vectors.")
        archive.writestr("model.txt", TEXT)
    for name in ("binary", "glove", "zipped"):
        found = read(tmp_path / name)
        assert {word: found[word].tolist() for word in VECTORS} == VECTORS
    (tmp_path / "binary").write_bytes(b"3 3\n" + rows[:-5])
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "binary")


@pytest.mark.parametrize("name", ["cut_word.vec", "binary.bin"])
@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_train_and_predict_decode_a_corpus_alike(name, encoding):
    model = api.train(
        model="chain",
        train=CASES / "ru.txt",
        vectors=CASES / name,
        encoding=encoding,
        progress="none",
    )
    assert model.score(CASES / "ru.txt")["f1"] == 100
    assert model.predict([["Жанна", "живёт", "в", "Казани"]]) == [["B-PER", "O", "O", "B-LOC"]]


@pytest.mark.parametrize("comment", ["#\tA note on the file", "# file:\tnews.txt"])
def test_a_first_line_with_a_tab_may_be_a_comment(tmp_path, comment):
    data = read_corpus(write(tmp_path, "data", f"{comment}\nAnn\tB-PER\nleft\tO\n\n#\tO\n1\tO\n\n"))
    assert data.columns["0"].values() == ["Ann", "left", "#", "1"]
