"""Reading running text in blocks that can be labelled apart, and writing it as CoNLL-U."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.pipeline.segmenter import BLANK_LINE, Tokens

BLOCK_CHARACTERS = 100_000
FIELDS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel")

_WINDOW, _MARGIN = 6000, 200
_BREAK = re.compile(rf"(?:{BLANK_LINE.pattern})\s*")
_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": r"\\"}
_TO_ESCAPE = re.compile(r"[^!-\[\]-{}~]")


class RawBlock(NamedTuple):
    text: str
    offset: int
    """The number of characters before it."""
    opens_paragraph: bool


class Analysis(NamedTuple):
    """Token n has `counts[n]` words, whose FIELDS are in `columns`."""

    tokens: Tokens
    texts: Column  # each token's text, composed and with single spaces
    counts: Array
    columns: dict[str, Column]


def cut_into_blocks(
    chunks: Iterator[str], segment: Callable[[str], Tokens], waits: bool
) -> Iterator[RawBlock]:
    """Blocks of whole paragraphs. A paragraph too long for one is cut between two sentences.

    Where that happens depends on the text alone, not on how it arrives. Unless it `waits`, a
    paragraph is given as soon as its blank line has come.
    """
    rest, offset, is_fresh = "", 0, True

    def take(cut: int, ends_paragraph: bool) -> RawBlock:
        nonlocal rest, offset, is_fresh
        block = RawBlock(rest[:cut], offset, is_fresh)
        rest, offset, is_fresh = rest[cut:], offset + cut, ends_paragraph
        return block

    for chunk in chunks:
        rest += chunk
        while (first := len(rest) - len(rest.lstrip())) < len(rest):
            limit = first + BLOCK_CHARACTERS
            is_full = len(rest.rstrip()) > limit + _MARGIN
            if waits and not is_full:
                break
            breaks = [found.start() for found in _BREAK.finditer(rest, first, limit)]
            if breaks:
                yield take(len(rest) - len(rest[breaks[-1] :].lstrip()), True)
            elif is_full:
                cut = _sentence_end(rest, limit, segment)
                yield take(cut, bool(BLANK_LINE.search(rest, limit - _WINDOW, cut)))
            else:
                break
    if rest.strip():
        yield take(len(rest), True)


def _sentence_end(text: str, limit: int, segment: Callable[[str], Tokens]) -> int:
    """The last start of a sentence before `limit`, or else of a token, or else `limit` itself."""
    start = limit - _WINDOW
    tokens = segment(text[start : limit + _MARGIN])
    is_inside = (tokens.starts > _MARGIN) & (tokens.starts <= _WINDOW)
    for is_wanted in (is_inside & tokens.opens_sentence, is_inside):
        if is_wanted.any():
            return start + int(tokens.starts[is_wanted][-1])
    return len(text) - len(text[limit:].lstrip())


def as_conllu(block: RawBlock, found: Analysis, with_offsets: bool) -> list[str]:
    """Each sentence's lines, without its `sent_id`."""
    text, tokens = block.text, found.tokens
    starts, ends, texts = tokens.starts.tolist(), tokens.ends.tolist(), found.texts.values()
    gaps = [text[end:start] for end, start in zip(ends, [*starts[1:], len(text)], strict=True)]
    notes = {" ": "", "": "|SpaceAfter=No"}
    notes |= {gap: f"|SpacesAfter={_escaped(gap)}" for gap in set(gaps) - notes.keys()}
    miscs = [notes[gap] for gap in gaps]
    miscs[0] += f"|SpacesBefore={_escaped(text[: starts[0]])}" * bool(starts[0])
    for token, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if (own := text[start:end]) != texts[token]:
            key = "SpacesInToken" if own.split() == texts[token].split() else "Original"
            miscs[token] += f"|{key}={_escaped(own)}"
        if with_offsets:
            miscs[token] += f"|TokenRange={block.offset + start}:{block.offset + end}"
    rows = list(
        map("\t".join, zip(*(found.columns[name].values() for name in FIELDS), strict=True))
    )
    counts, opens_paragraph = found.counts.tolist(), tokens.opens_paragraph.tolist()
    opens_paragraph[0] = block.opens_paragraph
    sentences, word = [], 0
    for first, end in pairwise([*np.flatnonzero(tokens.opens_sentence).tolist(), len(starts)]):
        spelt = "".join([texts[n] + " " if gaps[n] else texts[n] for n in range(first, end)])
        lines, origin = (
            ["# newpar"] * opens_paragraph[first] + [f"# text = {spelt.rstrip()}"],
            word - 1,
        )
        for token in range(first, end):
            misc = miscs[token][1:] or "_"
            if counts[token] > 1:
                span = f"{word - origin}-{word - origin + counts[token] - 1}"
                lines.append(f"{span}\t{texts[token]}\t_\t_\t_\t_\t_\t_\t_\t{misc}")
                misc = "_"
            for _ in range(counts[token]):
                lines.append(f"{word - origin}\t{rows[word]}\t_\t{misc}")
                word += 1
        sentences.append("\n".join(lines) + "\n\n")
    return sentences


def as_lists(block: RawBlock, found: Analysis) -> list[list[Tree]]:
    """The words of a multiword token divide its span if they spell it, and otherwise share it."""
    tokens, counts, firsts = found.tokens, found.counts, np.cumsum(found.counts) - found.counts
    columns = {name: found.columns[name].values() for name in FIELDS}
    starts, ends = (np.repeat(each, counts) for each in (tokens.starts, tokens.ends))
    for token in np.flatnonzero(counts > 1):
        words = slice(firsts[token], firsts[token] + counts[token])
        if (
            "".join(forms := columns["form"][words])
            == block.text[tokens.starts[token] : tokens.ends[token]]
        ):
            ends[words] = tokens.starts[token] + np.cumsum(list(map(len, forms)))
            starts[words] = ends[words] - list(map(len, forms))
    spans = {"start": (starts + block.offset).tolist(), "end": (ends + block.offset).tolist()}
    return word_dicts(columns | spans, [*firsts[tokens.opens_sentence].tolist(), len(starts)])


def word_dicts(columns: dict[str, list], offsets: list[int]) -> list[list[Tree]]:
    """Sentences of words with an `id` and these columns. A head is a number, or None."""
    columns = columns | {"head": [None if head == "_" else int(head) for head in columns["head"]]}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [
        [{"id": number, **row} for number, row in enumerate(rows[first:end], 1)]
        for first, end in pairwise(offsets)
    ]


def _escaped(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        point = ord(found[0])
        return _ESCAPES.get(found[0], rf"\u{point:04X}" if point < 1 << 16 else rf"\U{point:08X}")

    return _TO_ESCAPE.sub(escape, text)
