"""Cutting running text into passages that can be labelled apart, and writing out their tokens."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.layouts.documents import Document, Passage, word_places
from hpcstruct.formats.text.sentences.column import Column, offsets_of
from hpcstruct.models.pipeline.layout import BLANK_LINE
from hpcstruct.models.pipeline.segmenter import Tokens

BLOCK_CHARACTERS = 100_000
FIELDS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel")

_WINDOW, _MARGIN = 6000, 200
_BETWEEN = "\n\n"
_PARAGRAPH_END, _LINE_END = re.compile(rf"(?:{BLANK_LINE.pattern})\s*"), re.compile(r"[\r\n]\s*")
_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": r"\\"}
_TO_ESCAPE = re.compile(r"[^!-\[\]-{}~]")
_BLANKS = "\t_" * 7


def cut_into_passages(
    chunks: Iterator[str],
    segment: Callable[[str], Tokens],
    waits: bool,
    by_line: bool,
    document: Document | None,
) -> Iterator[Passage]:
    """Whole paragraphs, or lines. A paragraph too long for one is cut between two sentences.

    Where that happens depends on the text alone, not on how it arrives. Unless it `waits`, a
    paragraph is given as soon as its blank line has come.
    """
    rest, offset, is_fresh, ending = "", 0, True, _LINE_END if by_line else _PARAGRAPH_END

    def take(cut: int, gap_from: int) -> Passage:
        nonlocal rest, offset, is_fresh
        passage = Passage(rest[:cut], offset, is_fresh, document, cut == len(rest))
        is_fresh = bool(BLANK_LINE.search(rest, gap_from, cut))
        rest, offset = rest[cut:], offset + cut
        return passage

    for chunk in chunks:
        rest += chunk
        while (first := len(rest) - len(rest.lstrip())) < len(rest):
            limit = first + BLOCK_CHARACTERS
            is_full = len(rest.rstrip()) > limit + _MARGIN
            if waits and not is_full:
                break
            breaks = [found.start() for found in ending.finditer(rest, first, limit)]
            if breaks:
                yield take(len(rest) - len(rest[breaks[-1] :].lstrip()), breaks[-1])
            elif is_full:
                yield take(_sentence_end(rest, limit, segment), limit - _WINDOW)
            else:
                break
    if rest.strip():
        yield take(len(rest), 0)


def _sentence_end(text: str, limit: int, segment: Callable[[str], Tokens]) -> int:
    """The last start of a sentence before `limit`, or else of a token, or else `limit` itself."""
    start = limit - _WINDOW
    tokens = segment(text[start : limit + _MARGIN])
    is_inside = (tokens.starts > _MARGIN) & (tokens.starts <= _WINDOW)
    for is_wanted in (is_inside & tokens.opens_sentence, is_inside):
        if is_wanted.any():
            return start + int(tokens.starts[is_wanted][-1])
    return len(text) - len(text[limit:].lstrip())


def text_of(passages: list[Passage]) -> str:
    """Passages are labelled as one text, which is much quicker than one by one."""
    return _BETWEEN.join(passage.text for passage in passages)


class Tokenised(NamedTuple):
    """The tokens of `text_of` the passages. Token n has `counts[n]` of the words' `forms`."""

    passages: list[Passage]
    tokens: Tokens
    counts: Array
    forms: Column

    @property
    def sentence_count(self) -> int:
        return int(self.tokens.opens_sentence.sum())

    def sentence_counts(self) -> list[int]:
        """Each passage's."""
        opens = self.tokens.opens_sentence
        return [int(opens[own.start : own.stop].sum()) for _, own, _, _ in self._parts()]

    def _parts(self) -> Iterator[tuple[Passage, range, list[int], list[int]]]:
        """Each passage, its tokens' numbers, and their starts and ends in its own text."""
        origins = offsets_of(np.array([len(each.text) + len(_BETWEEN) for each in self.passages]))
        bounds = pairwise(np.searchsorted(self.tokens.starts, origins).tolist())
        for passage, origin, (first, end) in zip(self.passages, origins, bounds, strict=False):
            starts, ends = ((each[first:end] - origin).tolist() for each in self.tokens[:2])
            yield passage, range(first, end), starts, ends

    def as_conllu(self, before: int, with_offsets: bool) -> str:
        """With only the words filled in. A later passage of a text has sentences `before` it."""
        texts, counts = self.tokens.texts.values(), self.counts.tolist()
        forms, lines = iter(self.forms.values()), []
        for passage, own, starts, ends in self._parts():
            if not own:
                continue
            gaps, miscs = _miscs(passage, starts, ends, texts[own.start : own.stop], with_offsets)
            firsts = np.flatnonzero(self.tokens.opens_sentence[own.start : own.stop]).tolist()
            number, document = before if passage.offset else 0, passage.document
            lines += document.comments() if document and not passage.offset else []
            for first, end in pairwise([*firsts, len(own)]):
                number += 1
                lines.append(f"# sent_id = {document.prefix if document else ''}{number}")
                if self.tokens.opens_paragraph[own[first]] if first else passage.opens_paragraph:
                    lines.append("# newpar")
                spelt = [
                    texts[own[n]] + " " if gaps[n] else texts[own[n]] for n in range(first, end)
                ]
                lines.append(f"# text = {''.join(spelt).rstrip()}")
                word = 0
                for token, misc in zip(own[first:end], miscs[first:end], strict=True):
                    if counts[token] > 1:
                        lines.append(
                            f"{word + 1}-{word + counts[token]}\t{texts[token]}{_BLANKS}\t{misc}"
                        )
                    for _ in range(counts[token]):
                        word += 1
                        lines.append(
                            f"{word}\t{next(forms)}{_BLANKS}\t{misc if counts[token] == 1 else '_'}"
                        )
                lines.append("")
        return "".join(line + "\n" for line in lines)

    def as_lists(self, columns: dict[str, list]) -> list[list[list[Tree]]]:
        """Each passage's sentences, whose words have these columns and their places."""
        counts, firsts = self.counts.tolist(), offsets_of(self.counts).tolist()
        texts, rows = self.tokens.texts.values(), word_rows(columns)
        found: list[list[list[Tree]]] = []
        opens = self.tokens.opens_sentence.tolist()
        for passage, own, starts, ends in self._parts():
            found.append([])
            sentences = found[-1]
            for token, start, end in zip(own, starts, ends, strict=True):
                sentences += [[]] if opens[token] else []
                words, number = rows[firsts[token] : firsts[token + 1]], len(sentences[-1]) + 1
                places = word_places(
                    [word["form"] for word in words], passage.text[start:end], start
                )
                for place, (word, (first, last)) in enumerate(zip(words, places, strict=True)):
                    span = {"start": passage.offset + first, "end": passage.offset + last}
                    sentences[-1].append({"id": number + place, **word, **span})
                    if counts[token] > 1:
                        whole = {"id": f"{number}-{number + len(words) - 1}", "form": texts[token]}
                        span = {"start": passage.offset + start, "end": passage.offset + end}
                        sentences[-1][-1]["multiword"] = whole | span
        return found


def word_rows(columns: dict[str, list]) -> list[Tree]:
    """A head is a number, or None."""
    columns = columns | {"head": [None if head == "_" else int(head) for head in columns["head"]]}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _miscs(
    passage: Passage, starts: list[int], ends: list[int], texts: list[str], with_offsets: bool
) -> tuple[list[str], list[str]]:
    """What follows each token, and its MISC."""
    text = passage.text
    gaps = [text[end:start] for end, start in zip(ends, [*starts[1:], len(text)], strict=True)]
    notes = {" ": "", "": "|SpaceAfter=No"}
    notes |= {gap: f"|SpacesAfter={_escaped(gap)}" for gap in set(gaps) - notes.keys()}
    miscs = [notes[gap] for gap in gaps]
    if passage.document and passage.is_last and not gaps[-1]:
        miscs[-1] = ""  # The validator allows no SpaceAfter=No before the next document.
    miscs[0] += f"|SpacesBefore={_escaped(text[: starts[0]])}" if starts[0] else ""
    for token, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if (own := text[start:end]) != texts[token]:
            key = "SpacesInToken" if own.split() == texts[token].split() else "Original"
            miscs[token] += f"|{key}={_escaped(own)}"
        if with_offsets:
            miscs[token] += f"|TokenRange={passage.offset + start}:{passage.offset + end}"
    return gaps, [misc[1:] or "_" for misc in miscs]


def _escaped(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        point = ord(found[0])
        return _ESCAPES.get(found[0], rf"\u{point:04X}" if point < 1 << 16 else rf"\U{point:08X}")

    return _TO_ESCAPE.sub(escape, text)
