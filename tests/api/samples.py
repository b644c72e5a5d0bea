"""The bundled sample in each of the forms that the API takes."""

import functools

from hpcstruct.formats.text.layouts.conll import COLUMN_NAMES
from tests.support import SAMPLE


@functools.cache
def fields(part):
    blocks = (SAMPLE / f"{part}.conllu").read_text().strip().split("\n\n")
    rows = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    return [
        [dict(zip(COLUMN_NAMES, row[1:], strict=True)) for row in block if row[0].isdigit()]
        for block in rows
    ]


def column(part, name):
    return [[word[name] for word in sentence] for sentence in fields(part)]


def feature_dicts(part):
    return [
        [
            {
                "bias": 1.0,
                "word": word.lower(),
                "end": word[-2:],
                "title": word.istitle(),
                "length": len(word) / 10,
                "before": words[place - 1] if place else "<s>",
            }
            for place, word in enumerate(words)
        ]
        for words in column(part, "form")
    ]
