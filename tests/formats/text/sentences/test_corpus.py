import io
import pickle
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.dense import dense_corpus
from hpcstruct.formats.hdf5 import read_open_tree, write_tree
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.attributes import attribute_corpus
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.digests import joined_fingerprint
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.formats.text.sentences.packing import packed, unpacked

TEXTS = {
    "conllu": "".join(
        f"1\t{word}\t_\t{tag}\t_\t_\t0\troot\t_\t_\n{rest}\n"
        for word, tag, rest in [
            ("Go", "VERB", "2\thome\t_\t_\t_\t_\t1\tobl\t_\t_\n"),
            ("Stop", "_", ""),
            ("Go", "NOUN", ""),
        ]
    ),
    "columns": "a X\nb Y\n\nc _\n\na Y\n",
    "jsonl": '{"tokens": ["a", "b"], "tags": [1, 2]}\n' + '{"tokens": ["c"], "tags": [null]}\n' * 2,
    "crfsuite": "X\tw=a\tn:0.5\nY\tw=b\n\n@weight:2\nX\tw=c\n\nY\tw=a\tw=b\n",
}
LISTS = {
    "words": lambda: listed_corpus("train", [["a", "b"], [], ["c"], ["a"]], list("XY_Y")),
    "dicts": lambda: attribute_corpus([[{"n": 2}, {}], [{"w": "c"}], [{}]], ["XY", "X", "Y"]),
    "arrays": lambda: dense_corpus(
        "a.npz", {"X": np.eye(4), "lengths": np.array([2, 1, 1]), "y": np.arange(4)}
    ),
}


@pytest.fixture(params=[*TEXTS, *LISTS])
def corpus(request, tmp_path):
    """Three sentences of each kind, with a column of vectors and one marked unknown cell."""
    if request.param in LISTS:
        data = LISTS[request.param]()
    else:
        (tmp_path / "data").write_text(TEXTS[request.param])
        data = read_corpus(str(tmp_path / "data"), request.param)
    data = data.select(data.columns, has_trees=request.param == "conllu")
    data = data.with_numbers({"vectors": np.arange(8, dtype=np.float16).reshape(4, 2) - 3})
    return replace(data, unknown={data.schema.usual_label: np.arange(4) == 1})


def sentences_of(data):
    """Everything that the table holds, as a plain list for each sentence."""
    rows = [each.values() for each in data.columns.values()]
    rows += [each.tolist() for each in data.numbers.values()]
    rows += [data.is_unknown(name).tolist() for name in data.columns]
    rows.append([str(data.refusal(word, "", "")) for word in range(data.offsets[-1])])
    if (lists := data.attributes) is not None:
        entries = list(zip(lists.names.values(), lists.all_values().tolist(), strict=True))
        rows.append([entries[start:end] for start, end in pairwise(lists.starts)])
        rows.append(np.repeat(data.importance, np.diff(data.offsets)).tolist())
    return [[row[start:end] for row in rows] for start, end in pairwise(data.offsets)]


@pytest.mark.parametrize("marks", [(True, False, True), (False, True, False), (False,) * 3])
def test_taken_sentences_keep_all_that_they_have(corpus, marks):
    wanted = list(compress(sentences_of(corpus), marks))
    assert sentences_of(corpus.taken(np.array(marks))) == wanted


def test_parts_join_into_the_whole_and_so_do_their_digests(corpus):
    parts = [corpus.taken(np.arange(3) == number) for number in range(3)]
    whole = Corpus.joined(parts)
    assert sentences_of(whole) == sentences_of(corpus)
    assert whole.fingerprint() == corpus.fingerprint()
    digests = [(len(part), part.digest()) for part in parts]
    assert joined_fingerprint(digests) == joined_fingerprint([(3, corpus.digest())])
    assert joined_fingerprint(digests) != joined_fingerprint(digests[::-1])


def test_a_table_survives_a_file_and_a_message(corpus):
    write_tree(file := io.BytesIO(), "encoded corpus", packed(corpus))
    stored = unpacked(read_open_tree(file, "file", "encoded corpus"))
    for copy in (stored, pickle.loads(pickle.dumps(corpus))):
        assert sentences_of(copy) == sentences_of(corpus)
        assert copy.describe() == corpus.describe()


def test_a_blank_is_unknown_unless_the_cells_are_marked():
    plain = LISTS["words"]()
    marked = replace(plain, unknown={"1": np.array([True, False, False, False])})
    both = Corpus.joined([plain, marked])
    assert np.flatnonzero(both.is_unknown("1")).tolist() == [2, 4]
    assert not marked.with_columns({"1": Column.of("XXXX")}).is_unknown("1").any()


def test_an_error_names_the_place_in_the_part_that_it_came_from():
    other = dense_corpus("b.npz", {"X": np.eye(4), "lengths": np.array([4]), "y": np.arange(4)})
    both = Corpus.joined([LISTS["arrays"](), other])
    assert str(both.refusal(5, "bad", "Mend it")) == "b.npz, row 1: bad. Mend it."
    assert str(LISTS["words"]().refusal(2, "bad", "Mend it")) == "train[2][0]: bad. Mend it."


def test_vectors_of_different_widths_are_not_joined():
    other = dense_corpus("b.npz", {"X": np.eye(2), "lengths": np.array([2]), "y": np.arange(2)})
    with pytest.raises(InputError, match=r"b\.npz: it has 1 sequence, 2 sites of 2 features"):
        Corpus.joined([LISTS["arrays"](), other])
