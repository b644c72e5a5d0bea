import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.trees.beam_parser.model import BeamParser
from hpcstruct.models.trees.lifting import lift
from hpcstruct.models.trees.relations import MAX_RELATIONS, Relations
from hpcstruct.models.trees.words import INPUT_COLUMNS
from tests.models.trees.beam_parser.test_model import build, parse, random_weights
from tests.models.trees.treebanks import (
    crossing_words,
    is_tree,
    random_heads,
    random_treebank,
    write_treebank,
)
from tests.support import ROOT, SAMPLE, corpus_path


def treebank(tmp_path, *trees):
    trees = [(heads, relations.split()) for heads, relations in trees]
    return write_treebank(tmp_path / "t.conllu", np.random.default_rng(0), trees)


def round_trip(corpus):
    relations, gold = Relations.survey(
        Blocks(corpus), True, {"skip_unknown": True, "single_subject": False}
    )
    heads, labels = gold(corpus).values()
    restored, column = relations.decode(corpus.offsets, heads, labels)
    return heads.tolist(), restored.tolist(), column.values()


def without(tmp_path, corpus, *names):
    blank = Column.of(["_"] * corpus.offsets[-1])
    (tmp_path / "bare.conllu").write_text(corpus.render(dict.fromkeys(names, blank)), "utf-8")
    return read_corpus(str(tmp_path / "bare.conllu"))


def test_lifting_moves_the_shortest_crossing_arc_until_none_is_left():
    random = np.random.default_rng(1)
    for length in random.integers(1, 14, 200):
        heads = random_heads(random, length)
        lifted = np.array(heads, np.int32)
        lift(np.array([0, length]), lifted)
        while crossing := crossing_words(heads):
            _, word = min((abs(heads[word - 1] - word), word) for word in crossing)
            heads[word - 1] = heads[heads[word - 1] - 1]
        assert lifted.tolist() == heads


def test_one_lifted_arc_is_restored_when_relations_tell_words_apart(tmp_path):
    random, restored_count = np.random.default_rng(2), 0
    for _ in range(150):
        heads = random_heads(random, 6)
        names = [f"r{word}" if head else "root" for word, head in enumerate(heads)]
        lifted, restored, relations = round_trip(treebank(tmp_path, (heads, " ".join(names))))
        assert relations == names
        if np.count_nonzero(np.array(lifted) != heads) == 1:
            assert restored == heads
            restored_count += 1
    assert restored_count > 30


def test_most_lifted_arcs_of_latin_are_restored():
    corpus = read_corpus(str(corpus_path("la_circse/train.conllu")))
    lifted, restored, _ = round_trip(corpus)
    assert np.sum(restored != corpus.heads()) < 0.25 * np.sum(lifted != corpus.heads())


def test_any_weights_give_trees_with_one_root_and_one_root_relation(tmp_path):
    random = np.random.default_rng(3)
    lengths = range(1, 30)
    corpus = random_treebank(tmp_path / "t.conllu", random, lengths, list("xyz"), projective=False)
    model, examples = build(corpus)
    columns = model.annotate(corpus, parse(model, examples, random_weights(model, random)))
    heads = np.array(columns["head"].values(), int)
    trees = [tree.tolist() for tree in np.split(heads, corpus.offsets[1:-1])]
    assert all(map(is_tree, trees)) and any(map(crossing_words, trees))
    assert np.array_equal(np.array(columns["deprel"].values()) == "root", heads == 0)


def test_further_roots_hang_from_the_first_with_the_root_relation(tmp_path):
    corpus = treebank(tmp_path, ([0, 0, 2, 0, 0], "punct ROOT obj ROOT punct"), ([0], "ROOT"))
    _, heads, relations = round_trip(corpus)
    assert heads == [2, 0, 2, 2, 2, 0]
    assert relations == ["punct", "ROOT", "obj", "dep", "punct", "ROOT"]


def test_an_unlabelled_treebank_stays_unlabelled(tmp_path):
    assert round_trip(treebank(tmp_path, ([2, 0, 2], "_ _ _")))[2] == ["_"] * 3


def test_a_treebank_of_one_word_sentences_trains_a_parser_for_longer_ones(tmp_path):
    model, _ = build(treebank(tmp_path, ([0], "root"), ([0], "root")))
    longer = treebank(tmp_path, ([0, 1, 1], "root x x"))
    predicted = parse(model, model.encode(longer), np.zeros(model.weight_count, np.float32))
    assert sorted(model.annotate(longer, predicted)["deprel"].values()) == ["dep", "dep", "root"]


def test_input_without_a_trained_column_gets_one_warning(tmp_path, caplog):
    corpus = read_corpus(str(SAMPLE / "dev.conllu"))
    model, _ = build(corpus)
    model.encode(corpus)
    bare = without(tmp_path, corpus, "lemma", "xpos")
    model.encode(bare)
    model.encode(bare)
    [warning] = caplog.messages
    assert "has no LEMMA, XPOS" in warning and "--input-columns form,upos" in warning


def test_columns_that_are_left_out_are_not_read(tmp_path, caplog):
    corpus = read_corpus(str(SAMPLE / "dev.conllu"))
    model, examples = build(corpus, input_columns="form,UPOS")
    bare = model.encode(without(tmp_path, corpus, "lemma", "xpos", "feats"))
    assert np.array_equal(bare["atoms"], examples["atoms"]) and not caplog.messages


@pytest.mark.parametrize("features", ["rich", "paper"])
@pytest.mark.parametrize("column", INPUT_COLUMNS)
def test_any_one_column_is_enough(tmp_path, column, features):
    random = np.random.default_rng(4)
    corpus = random_treebank(tmp_path / "t.conllu", random, [5], ["x"])
    model, examples = build(corpus, input_columns=column, features=features)
    assert all(model.state["templates"])
    assert is_tree(parse(model, examples, random_weights(model, random))[:, 0].tolist())


def test_unusable_training_data_is_refused(tmp_path):
    corpus = read_corpus(str(SAMPLE / "dev.conllu"))
    with pytest.raises(InputError, match="must list some of form,lemma"):
        build(corpus, input_columns="form,head")
    with pytest.raises(InputError, match="nothing to parse from"):
        build(without(tmp_path, corpus, "upos"), input_columns="upos")
    with pytest.raises(InputError, match="needs CoNLL-U"):
        build(BeamParser.read(str(ROOT / "tests/inputs/columns/clean.txt"), {}))
    many = [([0, 1], f"root r{number}") for number in range(MAX_RELATIONS)]
    with pytest.raises(InputError, match="the limit is 500"):
        build(treebank(tmp_path, *many))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_new_tree_takes_away_the_old_enhanced_graph(tmp_path, end):
    gold = ROOT / "tests/inputs/trees/clean.conllu"
    (tmp_path / "in").write_bytes(gold.read_bytes().replace(b"\n", end.encode()))
    corpus = read_corpus(str(tmp_path / "in"))
    model, examples = build(corpus)
    text = model.render(corpus, parse(model, examples, np.zeros(model.weight_count, np.float32)))
    rows = [line.split("\t") for line in text.split(end)]
    kept = [line.split("\t") for line in gold.read_text().split("\n") if not line.startswith("6.1")]
    assert [row[:6] + row[9:] for row in rows] == [row[:6] + row[9:] for row in kept]
    assert {row[8] for row in rows if len(row) > 1} == {"_"}
