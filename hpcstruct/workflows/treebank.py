"""A treebank made ready for a pipeline's stages: its sentences of a size, and its tags whole."""

from dataclasses import replace

import numpy as np

from hpcstruct.core.notes import note, withheld
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted
from hpcstruct.formats.text.sentences.unknown import cut_up, unknown_cells
from hpcstruct.models import stored
from hpcstruct.models.pipeline.treebank import table_like
from hpcstruct.models.text import with_given
from hpcstruct.models.trees.arcs import MAX_WORDS, given_heads
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import IN_MEMORY, Caller
from hpcstruct.training.job.job import resolve_job
from hpcstruct.training.run import run_job

_PIECE_WORDS = 50
_FILLER = {"model": "beam-tagger", "train": IN_MEMORY, "epochs": 5, "label": "label"}


def shortened(treebank: Corpus, speaks: bool) -> Corpus:
    """A sentence that is too long for the parser becomes short ones without trees."""
    lengths = np.diff(treebank.offsets)
    if not (is_long := np.repeat(lengths > MAX_WORDS, lengths)).any():
        return treebank
    if speaks:
        long = counted(int(np.sum(lengths > MAX_WORDS)), "sentence")
        note(f"{treebank.path} has {long} of over {MAX_WORDS:,} words; the parser skips those.")
    heads = with_given(treebank.columns["head"], Column.blank(len(is_long)), is_long)
    cuts = np.flatnonzero(is_long & (treebank.columns["token"].ids_in([""]) < 0))[::_PIECE_WORDS]
    return cut_up(treebank.with_columns({"head": heads}), np.union1d(treebank.offsets, cuts))


def are_whole_words(treebank: Corpus) -> Array:
    """Bool [words]. The first part of a word that was broken up has the whole word's lemma."""
    parts = np.flatnonzero(treebank.columns["deprel"].ids_in(["goeswith"]) == 0)
    is_whole, heads = np.ones(treebank.offsets[-1], bool), given_heads(treebank)[parts]
    firsts = treebank.offsets[np.searchsorted(treebank.offsets, parts, "right") - 1]
    is_whole[(firsts + heads - 1)[heads > 0]] = False
    return is_whole


def completed_tags(
    treebank: Corpus, names: list[str], speaks: bool
) -> tuple[list[Column], list[Array]]:
    """The columns with every cell filled in, and which cells were unknown.

    The tagger learns all the columns as one label. So that a word with only some of them still
    teaches it, a quick tagger first predicts each of the others from the word and the earlier ones.
    """
    columns, unknown = (
        {"form": treebank.columns["form"]},
        [unknown_cells(treebank, n) for n in names],
    )
    is_tagged = ~np.all(unknown, axis=0)
    for name, is_unknown in zip(names, unknown, strict=True):
        column = treebank.columns[name]
        if (is_unknown & is_tagged).any():
            data = table_like(treebank, columns | {"label": column})
            data.unknown["label"] = is_unknown
            column = with_given(column, _predicted(data, list(columns)), is_unknown)
            if speaks:
                count = counted(int(np.sum(is_unknown & is_tagged)), "word")
                note(f"{treebank.path}: {name.upper()} is unknown for {count}, and is predicted.")
        elif is_unknown.any():  # These words teach nothing, and must add no label.
            column = Column(
                np.where(is_unknown, column.ids[~is_unknown][0], column.ids), column.names
            )
        columns[name] = column.renumbered()
    return [columns[name] for name in names], unknown


def _predicted(data: Corpus, inputs: list[str]) -> Column:
    job = resolve_job(None, _FILLER | {"input_columns": ",".join(inputs)})
    caller = Caller({"train": data}, fingerprints={}, progress=Progress("none"))
    with withheld():
        run_job(replace(job, settings=job.settings | {"out": None}), Team(), StopRequest(), caller)
    assert caller.model is not None
    return stored.from_tree(caller.model).labels(data)
