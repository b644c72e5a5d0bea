"""Choosing a tagger's label and input columns, and warning of choices that look wrong."""

import re

import numpy as np

from hpcstruct.core import notes
from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Settings, Tree
from hpcstruct.formats.text.sentences import keys
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counts_words, quoted
from hpcstruct.scoring.chunk_notes import mostly_chunk_tags

_FRACTION = re.compile(r"[-+]?([0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_MANY_VALUES = 100
_LONG_SENTENCE = 500


def choose_columns(data: Corpus, settings: Settings) -> Tree:
    """How the columns are read, as plain values that also suit any later part of the data."""
    names = list(data.columns)
    label = (
        data.column_named(settings["label"], "Choose --label from") if settings["label"] else None
    )
    label = label or (data.schema.usual_label if len(names) > 1 else names[0])
    others, counters = [name for name in names if name != label], []
    if settings["input_columns"]:
        chosen = settings["input_columns"].split(",")
        inputs = [data.column_named(name, "Choose --input-columns from") for name in chosen]
    elif data.format != "columns":
        inputs = [data.schema.word_column] if others else []
    else:
        # A template's column numbers are those of the file, so with one no column is left out.
        counters = [name for name in others if counts_words(data, name)]
        counters = [] if settings.get("template") or counters == others else counters
        inputs = [name for name in others if name not in counters]
    if not inputs:
        remedy = "Give a word and its label on each line, with a space or a tab between"
        if data.format == "jsonl":
            remedy = "Give each object a list of labels, one for each token"
        raise data.refusal(0, "there is only one column", remedy)
    wholes = {name.partition(":")[0] for name in inputs if name not in names}
    if label in {*inputs, *wholes} or (label not in names and label.partition(":")[0] in inputs):
        raise InputError(
            f"Column {label} is both the label and an input. Change --label or --input-columns."
        )
    if not settings["label"] and data.format != "conllu":
        _doubt_default_label(data, label, inputs[0])
    if len(data) == 1 and data.offsets[-1] > _LONG_SENTENCE:
        advice = "If it holds several, put a blank line after each"
        notes.warn(
            f"{data.path}: all {data.offsets[-1]:,} words are read as one sentence. {advice}."
        )
    _doubt_whole_column(data, label)
    _doubt_real_values(data, inputs)
    state = {"format": data.format, "width": len(names), "label": label, "inputs": inputs}
    if counters:
        state["counters"] = counters
    if data.schema.has_empty_cells:
        state["has_empty_cells"] = True
    return state


def _doubt_default_label(data: Corpus, label: str, words: str) -> None:
    column = data.columns[label]
    if mostly_chunk_tags(column):
        return
    others = [name for name in data.columns if name != label] if data.format == "columns" else []
    learnt = f"{data.path}: column {label} ({_some(column)}) is learnt"
    for name in others:
        if mostly_chunk_tags(data.columns[name]):
            found = f"column {name} has chunk tags ({_some(data.columns[name])})"
            return notes.warn(f"{learnt}, but {found}. To learn those, add --label {name}.")
    if others and len(column.names) > 2 * len(data.columns[words].names):
        advice = f"If the labels come first, add --label {words}"
        notes.warn(f"{learnt}, but has far more different values than column {words}. {advice}.")


def _doubt_whole_column(data: Corpus, label: str) -> None:
    if label == "misc" and data.format == "conllu":
        found = keys.keys_in(data.columns[label].names)
        if len(found) > 1:
            choices = ", ".join(quoted(f"misc:{key}") for key in found[:5])
            notes.warn(
                f"{data.path}: all of MISC is learnt. For one key, give --label one of {choices}."
            )


def _doubt_real_values(data: Corpus, inputs: list[str]) -> None:
    def is_real(column: Column) -> bool:
        first = [column.names[each] for each in column.ids[:1000].tolist()]
        fractions = set(filter(_FRACTION.fullmatch, first))
        return len(fractions) > min(_MANY_VALUES, len(first) // 2) and bool(
            np.mean([value.lstrip("-").isdigit() or value in fractions for value in first]) > 0.9
        )

    if real := [name for name in inputs if is_real(data.columns[name])]:
        subject = f"columns {', '.join(real)} hold" if real[1:] else f"column {real[0]} holds"
        notes.warn(
            f"{data.path}: {subject} real numbers, but each different number becomes a feature of "
            "its own, as a word does. Give real values as CRFsuite data (name:0.25) or as arrays, "
            "or leave them out with --input-columns."
        )


def _some(column: Column) -> str:
    shown = ", ".join(map(quoted, column.names[:3]))
    return f"{shown}, ..." if len(column.names) > 3 else shown
