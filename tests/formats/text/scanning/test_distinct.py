import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.formats.text.sentences.listed import listed_corpus


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab\0é", max_size=4), min_size=1, max_size=200))
def test_a_column_numbers_its_values_as_a_dict_does(words):
    found, wanted = listed_corpus("words", [words]).columns["0"], Column.of(words)
    assert found.names == wanted.names
    assert np.array_equal(found.ids, wanted.ids)


def test_spellings_of_an_accent_are_one_value():
    column = listed_corpus("words", [["e\u0301", "x", "\u00e9"]]).columns["0"]
    assert (column.names, column.ids.tolist()) == (["\u00e9", "x"], [0, 1, 0])
