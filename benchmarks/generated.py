"""A corpus of any size: EWT repeated, with rare words altered so that the vocabulary grows."""

import random
import string
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

from isal import igzip

from benchmarks import harness

WORDS_PER_FILE = 250_000
_RARE = 1
_MARK = "\0"


def generate(folder: Path, words: int) -> Path:
    """Gzipped CoNLL-U files. In each, a word that EWT has once gains two random letters."""
    folder.mkdir()
    text = harness.corpus("en_ewt/train.conllu").read_text("utf-8")
    rows = [[line.split("\t") for line in each.split("\n")] for each in text.strip().split("\n\n")]
    counts = Counter(row[1] for sentence in rows for row in sentence if row[0].isdecimal())
    sentences = []
    for sentence in rows:
        tokens = [row for row in sentence if row[0].isdecimal()]
        for row in tokens:
            row[1] = row[1][:2] + _MARK * (counts[row[1]] <= _RARE) + row[1][2:]
        sentences.append(("\n".join(map("\t".join, sentence)) + "\n\n", len(tokens)))
    count = -(-words // WORDS_PER_FILE)
    with ProcessPoolExecutor(2) as pool:
        work = range(count), repeat(folder), repeat(sentences), repeat(words // count)
        list(pool.map(_write, *work, chunksize=-(-count // 2)))
    return folder


def _write(number: int, folder: Path, sentences: list[tuple[str, int]], words: int) -> None:
    chance, texts = random.Random(number), []
    place = chance.randrange(len(sentences))
    while words > 0:
        text, length = sentences[(place + len(texts)) % len(sentences)]
        texts.append(text)
        words -= length
    first, *rest = "".join(texts).split(_MARK)
    altered = ("".join(chance.choices(string.ascii_lowercase, k=2)) + piece for piece in rest)
    data = "".join([first, *altered]).encode()
    (folder / f"{number:04}.conllu.gz").write_bytes(igzip.compress(data, 1))
