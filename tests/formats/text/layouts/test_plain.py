import gzip
import os
import select
import subprocess
import sys
import threading

import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.layouts.plain import PlainSource
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.scanning import decoding as text
from hpcstruct.formats.text.sentences.corpus import MAX_SENTENCE_WORDS, Column
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from tests.formats.text.input_cases import CLEAN
from tests.support import ROOT, SAMPLE, call_command

TREES = CLEAN["trees"].read_text(encoding="utf-8")
COLUMNS = CLEAN["columns"].read_text(encoding="utf-8")
PROSE = "The dog barks .\n\n#tag  -DOCSTART-\t10\xa0000 \nIt runs away from home .\n"
WORDS = ["The", "dog", "barks", ".", "#tag", "-DOCSTART-", "10\xa0000"]
TAGGER, PARSER, NAMER = PlainUse("conllu", (1, 2)), PlainUse("conllu"), PlainUse("columns", (1, 2))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return train(tmp_path_factory.mktemp("tagger"), "beam-tagger", SAMPLE / "train.conllu")


def train(out, model, data, *flags):
    flags = "--model", model, "--train", data, "--epochs", 3, "--out", out, *flags
    assert call_command("train", *flags, "--progress", "none") == 0
    return out


def predict(capsys, *arguments):
    assert call_command("predict", *arguments) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(("use", "column"), [(TAGGER, "form"), (NAMER, "0")])
@pytest.mark.parametrize(
    "content",
    [PROSE, PROSE.replace("\n", "\r"), PROSE.encode("utf-16"), gzip.compress(PROSE[:-1].encode())],
    ids=range(4),
)
def test_each_line_is_a_sentence(saved, content, use, column):
    (corpus,) = (b.parse() for b in open_unlabelled(saved(content), None, None, use).blocks())
    assert (corpus.format, corpus.offsets.tolist()) == (use.format, [0, 4, 7, 13])
    assert corpus.columns[column].values()[:7] == WORDS
    assert [corpus.line_of(word) for word in (3, 4, 12)] == [1, 3, 4]


def test_other_spaces_separate_words_where_no_ordinary_one_does(saved):
    path = saved("a\xa0b \n\u3000\nc\u3000d\n")
    (block,) = open_unlabelled(path, "text", None, PARSER).blocks()
    assert block.parse().columns["form"].values() == list("abcd")
    assert len(block.parse()) == 2


def test_line_numbers_and_the_length_limit_hold_across_blocks(saved, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 5000)
    path = saved("a b c\n" * 1200 + "\n" * 9000 + "a " * (MAX_SENTENCE_WORDS + 1))
    *blocks, last = open_unlabelled(path, "text", None, PARSER).blocks()
    assert sum(len(block.parse()) for block in blocks) == 1200
    with pytest.raises(InputError, match="line 10201: this sentence is longer"):
        last.parse()


@pytest.mark.parametrize(
    ("content", "use", "is_text", "note"),
    [
        (PROSE, PARSER, True, "as plain text"),
        ("Hello\n", TAGGER, True, "as plain text"),
        ("a b c\nd e f\n" * 9, TAGGER, True, "as plain text"),
        ("The dog barks\n", NAMER, True, "as plain text"),
        ("Hello world\n", NAMER, False, "as 2 columns, a word a line. If each"),
        ("The\ndog\n", TAGGER, False, "as 1 column"),
        ("The DET\ndog NOUN\n\nIt PRON\n", TAGGER, False, ""),
        ("New York\tB\n", NAMER, False, ""),
        (TREES, PARSER, False, ""),
        (TREES.replace("10 000", "10").replace("\t", " "), PARSER, False, ""),
        ("\n# text = nothing\n", PARSER, False, ""),
    ],
    ids=range(11),
)
def test_recognition_is_never_silent_where_two_formats_fit(
    saved, caplog, content, use, is_text, note
):
    source = open_unlabelled(saved(content), None, None, use)
    assert isinstance(source, PlainSource) == is_text
    assert note in caplog.text if note else not caplog.text


@pytest.mark.parametrize(
    ("content", "use"),
    [
        (COLUMNS, TAGGER),
        (COLUMNS, PARSER),
        ("a b c\nd e f\n", NAMER),
        ("a X\nb Y\nc d Z\n", NAMER),
        ("10 people were hurt in the crash on Monday .\n", PARSER),
    ],
    ids=range(5),
)
def test_doubtful_input_is_refused_with_the_flag(saved, content, use):
    with pytest.raises(InputError, match="add --format text"):
        open_unlabelled(saved(content), None, None, use)
    assert isinstance(open_unlabelled(saved(content), "text", None, use), PlainSource)


def test_text_is_refused_where_words_are_not_enough(saved, tmp_path):
    chunker = train(tmp_path / "run", "beam-tagger", CLEAN["columns"])
    with pytest.raises(InputError, match="this model reads other columns"):
        call_command("predict", chunker, saved(PROSE), "--format", "text")
    with pytest.raises(InputError, match="only predict takes it"):
        read_corpus(saved(PROSE), "text")


def test_text_gets_the_tags_of_the_same_words_in_conllu(tagger, saved, capsys):
    gold = read_corpus(str(SAMPLE / "dev.conllu"))
    words, bounds = gold.columns["form"].values(), gold.offsets
    lines = [" ".join(words[bounds[n] : bounds[n + 1]]) for n in range(len(gold))]
    tagged = predict(capsys, tagger, saved("\n".join(lines)))
    assert tagged.startswith(f"# sent_id = 1\n# text = {lines[0]}\n1\t{words[0]}\t_\t")
    wanted = read_corpus(saved(predict(capsys, tagger, gold.path))).columns["upos"]
    assert read_corpus(saved(tagged)).columns["upos"].values() == wanted.values()


def test_a_column_model_answers_text_in_columns(saved, tmp_path, capsys):
    data = saved("New\tx\tcity name\nis\ty\tO\n\n" * 9)
    namer = train(tmp_path / "run", "beam-tagger", data, "--input-columns", "0")
    answer = predict(capsys, namer, saved("New is\n"), "--format", "text")
    assert answer == "New\tcity name\nis\tO\n\n"
    assert predict(capsys, namer, saved("New x\nis y\n")) == "New\tx\tcity name\nis\ty\tO\n"


@pytest.mark.parametrize(
    ("content", "column"),
    [(COLUMNS, "1"), (COLUMNS, "3"), (TREES.replace("10 000", "10").replace("\t", "  "), "upos")],
    ids=range(3),
)
def test_a_label_with_a_space_reads_back_from_a_spaced_file(saved, content, column):
    corpus = read_corpus(saved(content))
    labels = Column.of((["a b", "c"] * 13)[: corpus.offsets[-1]])
    again = read_corpus(saved(corpus.render({column: labels})))
    wanted = {name: each.values() for name, each in {**corpus.columns, column: labels}.items()}
    assert {name: each.values() for name, each in again.columns.items()} == wanted


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_copied_whole(tmp_path, pack):
    content = (TREES * 400 + "\n# the end\n").encode()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[pack(content)], daemon=True).start()
    source = open_unlabelled(str(pipe), None, None, PARSER)
    with source.writer(str(tmp_path / "copy")) as write:
        for block in source.blocks():
            assert len(block.parse())
            write(block.parse().render({}))
    assert (tmp_path / "copy").read_bytes() == content


def test_a_tagger_piped_into_a_parser_answers_each_line_at_once(tagger, tmp_path, saved):
    flags = "--input-columns", "form,upos"
    parser = train(tmp_path / "run", "beam-parser", SAMPLE / "train.conllu", *flags)

    def start(model, stdin):
        command = [sys.executable, "-m", "hpcstruct", "predict", model, "-"]
        return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, bufsize=0, cwd=ROOT)

    with start(tagger, subprocess.PIPE) as first, start(parser, first.stdout) as second:
        try:
            for line in ("The dog barks .", "Hello"):
                first.stdin.write(f"{line}\n".encode())
                assert select.select([second.stdout], [], [], 240)[0]
                answer = read_corpus(saved(second.stdout.read(10_000)))
                assert answer.columns["form"].values() == line.split()
                assert "_" not in answer.columns["upos"].names
                assert answer.heads().tolist().count(0) == 1
        finally:
            first.stdin.close()
    assert first.returncode == second.returncode == 0
