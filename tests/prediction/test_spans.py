"""Chunks as spans, and their probabilities against enumeration."""

import json
from collections import Counter

import pytest
from seqeval.metrics.sequence_labeling import get_entities

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.models.sequences.samples import write
from tests.support import call_command

WORDS = [["Ann", "Lee", "saw", "Rome"], ["in", "New", "York"], ["Lee", "Ann", "left"], ["Zoë"]]
BIO = [["B-P", "I-P", "O", "B-L"], ["O", "B-L", "I-L"], ["B-P", "B-P", "O"], ["B-P"]]
IO = [[tag.replace("B-", "I-") for tag in tags] for tags in BIO]


def trained(tags=BIO, model="chain", **keys):
    return api.train(model=model, train=(WORDS, tags), epochs=5, progress="none", **keys)


@pytest.mark.parametrize(
    ("tags", "scheme"), [(BIO, "auto"), (BIO, "none"), (BIO, "bioes"), (IO, "auto"), (IO, "none")]
)
def test_a_chunk_s_probability_is_the_sum_over_the_sequences_that_have_it(tags, scheme):
    chain = trained(tags, tag_scheme=scheme)
    sentences = [*WORDS, ["Rome", "Ann", "Lee", "York"]]
    for answers, spans in zip(chain.n_best(sentences, 1000), chain.spans(sentences), strict=True):
        assert sum(answer["probability"] for answer in answers) == pytest.approx(1)
        assert len({tuple(answer["labels"]) for answer in answers}) == len(answers)
        totals = Counter()
        for answer in answers:
            totals.update(dict.fromkeys(get_entities(answer["labels"]), answer["probability"]))
        found = {(s["type"], s["word_start"], s["word_end"] - 1): s["probability"] for s in spans}
        best = get_entities(answers[0]["labels"])
        assert best
        assert found == pytest.approx({chunk: totals[chunk] for chunk in best})


def test_io_tags_are_learnt_as_bioes_and_a_warm_start_keeps_that(tmp_path):
    chain = trained(IO, out=tmp_path / "first")
    assert "BIOES" in repr(chain)
    assert chain.predict(WORDS) == IO
    more = {"warm_start": tmp_path / "first", "epochs": 20, "progress": "none"}
    grown = api.train(train=([["the", "UN"]], [["O", "I-G"]]), **more)
    assert grown.predict([["the", "UN"]]) == [["O", "I-G"]]
    with pytest.raises(InputError, match="learnt only I- and O"):
        api.train(train=(WORDS, BIO), **more)


def test_offsets_are_into_the_text_as_it_was_given():
    tagger, text = trained(model="beam-tagger"), " Ann\tLee  saw Rome"
    [name, place], [], [zoe] = tagger.spans([text, "", "Zoe\u0308"])
    assert name == {
        **{"type": "P", "word_start": 0, "word_end": 2, "words": ["Ann", "Lee"]},
        **{"text": "Ann\tLee", "start": 1, "end": 8},
    }
    assert (place["start"], zoe["end"]) == (14, 4)
    assert tagger.spans(WORDS[:1])[0][1]["start"] == 12
    assert tagger.spans([["Ann", "Lee", " saw", "Rome"]])[0][0]["text"] == "Ann Lee"
    assert tagger.spans(WORDS[:1], texts=["AnnLee saw Rome"])[0][0]["text"] == "AnnLee"
    with pytest.raises(InputError, match=r"texts\[0\]: this is not the sentence's words"):
        tagger.spans(WORDS[:1], texts=["Ann saw Rome"])


def test_the_command_writes_each_sentence_s_spans(tmp_path):
    trained(out=tmp_path)
    text = write(tmp_path, "text", "in   New York\n")
    call_command("predict", tmp_path, text, "--format", "text", "--spans", "-o", tmp_path / "out")
    line = json.loads((tmp_path / "out").read_text())
    (span,) = line["spans"]
    assert line["text"][span["start"] : span["end"]] == span["text"] == "New York"
    assert span["start"] == 5
    assert 0 < span["probability"] < 1


def test_other_labels_are_refused():
    with pytest.raises(InputError, match="needs chunk tags"):
        trained([[tag[-1] for tag in tags] for tags in BIO]).spans(WORDS)
