"""The probability that a word's tag and arc are both right, by logistic regression on dev data.

Its evidence is how far ahead of its best rival each choice scores, in the stages' n-best lists.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.logistic import fit_logistic, logit, probabilities
from hpcstruct.models.pipeline.analysis import Analysis
from hpcstruct.models.pipeline.treebank import field_of
from hpcstruct.scoring.trees import without_subtypes

_RIVALS = 12
_FEWEST_ERRORS = 10
_PRIOR_WORDS = 10


class Evidence(NamedTuple):
    lengths: Array  # [sentences]
    rows: Array  # float64 [words, features]
    kinds: list[str]
    """Each word's predicted relation, or else its tag. Some are right more often than others."""
    is_right: Array | None = None


def evidence_of(analysis: Analysis, gold: Corpus | None = None) -> Evidence:
    columns, lengths = analysis.columns, np.diff(analysis.words.offsets)
    rows = np.zeros((lengths.sum(), 0))
    for name in ("tagger", "parser"):
        if name in analysis.stages:
            leads = np.zeros((len(rows), 2))
            leads[analysis.is_seen] = _leads(analysis, name)
            rows = np.hstack([rows, leads])
    firsts = np.repeat(analysis.words.offsets[:-1], lengths)
    places = above = np.arange(len(rows))
    if "head" in columns:
        above = np.where(columns["head"].ids > 0, firsts + columns["head"].ids - 1, places)
    sizes = np.log([np.repeat(lengths, lengths), 1 + np.abs(places - above)]).T
    rows = np.hstack([rows, rows[above], sizes, ~analysis.is_seen[:, None]])
    judged = [name for name in (*analysis.tag_columns[:1], "head", "deprel") if name in columns]
    kinds = columns[judged[-1]].values() if judged else [""] * len(rows)
    if gold is None:
        return Evidence(lengths, rows, kinds)
    is_right = np.ones(len(rows), bool)
    for name in judged:
        wanted, found = (
            without_subtypes(c[name]) if name == "deprel" else c[name]
            for c in (gold.columns, columns)
        )
        is_right &= found.ids_in(wanted.names) == wanted.ids
    return Evidence(lengths, rows, kinds, is_right)


def calibrate(parts: list[Evidence]) -> Tree | None:
    """None if the data has too few errors to tell."""
    lengths, rows, kinds, is_right = map(np.concatenate, zip(*parts, strict=True))
    if np.count_nonzero(~is_right) < _FEWEST_ERRORS:
        return None
    column, usual = Column.of(kinds.tolist()), is_right.mean()
    right, total = np.bincount(column.ids, is_right), np.bincount(column.ids)
    right, total = right + _PRIOR_WORDS * usual, total + _PRIOR_WORDS
    # A word's own outcome is left out of its kind's rate, or the fit would trust that too much.
    rates = (right[column.ids] - is_right) / (total[column.ids] - 1)
    rows = np.column_stack([rows, logit(rates)])
    word = fit_logistic(rows, is_right)
    starts = np.cumsum(lengths) - lengths
    by_sentence = _sentence_rows(probabilities(word, rows), lengths)
    return {
        "word": word,
        "sentence": fit_logistic(by_sentence, np.logical_and.reduceat(is_right, starts)),
        "kinds": column.names,
        "rates": [*(right / total).tolist(), float(usual)],
    }


def confidences(calibration: Tree, evidence: Evidence) -> tuple[Array, Array]:
    """Each word's, and for each sentence the probability that all its words are right."""
    rates = np.array(calibration["rates"])[Column.of(evidence.kinds).ids_in(calibration["kinds"])]
    words = probabilities(calibration["word"], np.column_stack([evidence.rows, logit(rates)]))
    sentences = probabilities(calibration["sentence"], _sentence_rows(words, evidence.lengths))
    least = np.minimum.reduceat(words, np.cumsum(evidence.lengths) - evidence.lengths)
    return words, np.minimum(sentences, least)


def _sentence_rows(words: Array, lengths: Array) -> Array:
    logs = np.add.reduceat(np.log(words), np.cumsum(lengths) - lengths)
    return np.column_stack([logit(np.exp(logs)), np.log(lengths)])


def _leads(analysis: Analysis, name: str) -> Array:
    """[seen words, 2]: the log of the lead over the best rival, and whether there is none."""
    stage: Any = analysis.stages[name]
    examples, found = analysis.examples[name], []
    labels = stage.model.label_names()
    coarse = field_of(Column(np.arange(len(labels)), labels), 0).ids
    for example in range(len(examples["offsets"]) - 1):
        answers, scores = stage.model.n_best(examples, example, stage.weights, _RIVALS)
        answers = coarse[answers] if name == "tagger" else answers[..., 0]
        differs = answers != answers[0]
        is_alone = ~differs.any(axis=0)
        lead = scores[0] - scores[np.where(is_alone, -1, differs.argmax(axis=0))]
        found.append(np.column_stack([np.log1p(np.clip(lead, 0, 1e3)), is_alone]))
    return np.concatenate(found)
