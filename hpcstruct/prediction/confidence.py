"""More than the best answer: its rivals with their scores, and each label's probability."""

import re
from collections.abc import Callable

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.abilities import MarginalModel, RankingModel, having
from hpcstruct.models.base import Model

MAX_N_BEST = 1000
_FIRST_ROW = re.compile(r"(?<![^\r\n])(?: *1-[0-9]+[\t ][^\r\n]*[\r\n]+)? *1[\t ][^\r\n]*(\r?\n?)")
_OLD_COMMENT = re.compile(r"(?<![^\r\n])# confidence = [^\r\n]*\r?\n?")

Analysis = Callable[[Examples, int], list[Tree]]
"""JSON values about the example of that number."""


def best_answers(model: Model, weights: Array, count: int) -> Analysis:
    ranker = having(RankingModel, model, "--n-best")
    if not 1 <= count <= MAX_N_BEST:
        raise InputError(f"--n-best is {count}, but must be between 1 and {MAX_N_BEST:,}.")
    return lambda examples, example: ranker.best_answers(examples, example, weights, count)


def marginals(model: Model, weights: Array) -> Analysis:
    crf, labels = having(MarginalModel, model, "--marginals"), model.label_names()

    def by_label(examples: Examples, example: int) -> list[Tree]:
        rows = crf.label_probabilities(examples, example, weights).tolist()
        return [dict(zip(labels, row, strict=True)) for row in rows]

    return by_label


def in_misc(treebank: Corpus, chances: Array) -> Corpus:
    values = Column.of([f"{chance:.3f}" for chance in chances.tolist()])
    return treebank.with_columns({"misc:Confidence": values})


def in_comments(conllu: str, chances: Array) -> str:
    values = iter(chances.tolist())

    def commented(row: re.Match[str]) -> str:
        return f"# confidence = {next(values):.3f}{row[1] or chr(10)}{row[0]}"

    return _FIRST_ROW.sub(commented, _OLD_COMMENT.sub("", conllu))
