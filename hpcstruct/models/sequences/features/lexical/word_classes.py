"""What word vectors and lexicons say of each word, as further columns for templates to read.

Each file becomes a table. Its state has the sorted `keys` of its phrases, their `classes` [phrases,
columns], each column's macro among `macros` and its `values`, and the `longest` phrase's words.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable

import numpy as np

from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file
from hpcstruct.core.shuffle import mix
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.resources.lexicons import MAX_PHRASE_WORDS, read_lexicon
from hpcstruct.formats.text.resources.vectors import open_vectors
from hpcstruct.formats.text.sentences.attributes import numbering
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.formats.text.sentences.spelling import plain
from hpcstruct.models.sequences.features.lexical.clustering import find_centres, nearest, rounded
from hpcstruct.models.sequences.features.vocabulary.names import hash_parts

CLASS_COUNTS = (32, 64, 128, 256, 512, 1024)
"""Each gives one clustering of the vectors. Together they place a word better than any one does."""
_NEIGHBOURS = (64, 256)
"""The clusterings that also describe the words before and after."""
_SAMPLED_NUMBERS, _MOST_SAMPLED = 1 << 23, 100_000
_PREFIXES = (4, 6, 10)
"""A Brown cluster is a path in a tree, so its first bits are coarser clusters."""
_BITS = re.compile("[01]+")
_SPACED = r"[^\W_\u0e00-\u0eff\u2e80-\ua4cf\U00020000-\U0003ffff]"
"""A space counts only between two of these: letters or digits of scripts that have spaces."""
_NEEDS_SPACE, _TOKEN = re.compile(_SPACED), re.compile(rf"{_SPACED}+|\S")
_LOOSE_SPACE = re.compile(rf"(?<!{_SPACED}) | (?!{_SPACED})")
_ENTRIES_AT_ONCE = 1 << 16
_UNKNOWN = "none"
Spelling = Callable[[str], str]


def read_tables(settings: Settings) -> Tree:
    """The tables of `vectors` and of each `lexicon`, by their macros' common name."""
    lexicons = settings.get("lexicon") or []
    paths = {f"lexicon{n}": p for n, p in enumerate(np.atleast_1d(lexicons).tolist(), 1)}
    paths |= {"vector": settings["vectors"]} if settings.get("vectors") else {}
    for path in paths.values():
        if os.path.exists(path) and not os.path.isfile(path):
            raise bad_file(path, "this is not a plain file, and it is read twice", "Name a file")
    stamps = {name: os.path.exists(p) and os.stat(p).st_mtime_ns for name, p in paths.items()}
    how = settings.get("encoding"), plain if settings["normalise"] else str
    return {name: _table(name, path, *how, stamps[name]) for name, path in paths.items()}


def macros_of(tables: Tree) -> list[str]:
    return [macro for table in tables.values() for macro in table["macros"]]


def check_coverage(tables: Tree, words: Column, offsets: Array) -> None:
    for name, table in tables.items():
        if columns_of({name: table}, words, offsets)[0][1] == [_UNKNOWN]:
            notes.warn(
                f"{table['file']} has none of the training data's words, so it adds nothing."
            )


def default_templates(tables: Tree, lines: list[str]) -> list[str]:
    """Templates for each table of which `lines` name no macro."""
    found = []
    for name, table in tables.items():
        macros = table["macros"]
        if any(f"%{macro}[" in line for macro in macros for line in lines):
            continue
        if name == "vector":
            found += [f"%{macro}[0,0]" for macro in macros]
            found += [f"%vector{count}[{row},0]" for count in _NEIGHBOURS for row in (-1, 1)]
        else:
            found += [f"%{macro}[{row},0]" for macro in macros[:3] for row in (-1, 0, 1)]
            found += [f"%{macro}[0,0]" for macro in macros[3:]] + [f"%{name}[0,0]/%kind[0,0]"]
    return [f"U{macros.replace('%', '')}={macros}" for macros in found]


def columns_of(tables: Tree, words: Column, offsets: Array) -> list[tuple[Array, list[str]]]:
    """A column for each macro. A phrase is looked up as it is written, and then in lower case.

    In a table with phrases, a value starts with the word's place in the longest one that holds it:
    B-, I- or E-, or nothing for a phrase of one word.
    """
    if not tables:
        return []
    spellings = [hash_parts(words.names), hash_parts(list(map(str.lower, words.names)))]
    columns = []
    for table in tables.values():
        rows = _rows(table["keys"], [each[:, 0] for each in spellings])[words.ids]
        places = _find_phrases(table, words, offsets, spellings, rows)
        for classes, values in zip(table["classes"][rows].T, table["values"], strict=True):
            codes = np.where(rows < 0, -1, 4 * classes.astype(np.int32) + places)
            used, ids = np.unique(codes, return_inverse=True)
            names = [("", "B-", "I-", "E-")[c % 4] + values[c // 4] for c in used.tolist()]
            names[0] = _UNKNOWN if used[0] < 0 else names[0]
            columns.append((ids.astype(np.int32), names))
    return columns


def _rows(keys: Array, spellings: list[Array]) -> Array:
    """The place in `keys` of the first spelling that it has, or -1."""
    rows = np.full(len(spellings[0]), -1)
    for hashes in reversed(spellings):
        places = np.minimum(np.searchsorted(keys, hashes), len(keys) - 1)
        rows = np.where(keys[places] == hashes, places, rows)
    return rows


def _find_phrases(
    table: Tree, words: Column, offsets: Array, spellings: list[Array], rows: Array
) -> Array | int:
    """Put longer phrases into `rows`. Returns each word's place: 0 alone, then 1, 2 and 3."""
    if table["longest"] == 1:
        return 0
    count, places = len(words.ids), np.zeros(len(words.ids), np.int32)
    opens, closes = (
        np.array([bool(_NEEDS_SPACE.match(name[part])) for name in words.names])[words.ids]
        for part in (slice(1), slice(-1, None))
    )
    is_spaced, space = np.append(False, closes[:-1] & opens[1:]), hash_parts([" "])[0]
    ends = np.repeat(offsets[1:], np.diff(offsets))
    parts = [each[words.ids] for each in spellings]
    hashes = [each[:, 0] for each in parts]
    for length in range(2, min(table["longest"], count) + 1):
        added = slice(length - 1, None)
        for number, part in enumerate(parts):
            start = hashes[number][:-1]
            start = np.where(is_spaced[added], start * space[1] + space[0], start)
            hashes[number] = start * part[added, 1] + part[added, 0]
        found = _rows(table["keys"], hashes)
        firsts = np.flatnonzero(found >= 0)
        firsts = firsts[firsts + length <= ends[firsts]]
        for step in range(length):
            rows[firsts + step] = found[firsts]
            places[firsts + step] = 1 + (step > 0) + (step == length - 1)
    return places


@functools.lru_cache(16)
def _table(name: str, path: str, encoding: str | None, spelt: Spelling, stamp: int) -> Tree:
    """The cache serves a pipeline's several taggers. `stamp` changes with the file."""
    table = (
        _vector_table(path, encoding, spelt)
        if name == "vector"
        else _lexicon_table(name, path, encoding, spelt)
    )
    return table | {"file": os.path.basename(path)}


def _vector_table(path: str, encoding: str | None, spelt: Spelling) -> Tree:
    """One pass draws a sample to cluster, and a second gives each word its nearest centres."""
    file, kept, level = open_vectors(path, encoding), [], 0
    room = min(_SAMPLED_NUMBERS // file.dimensions, _MOST_SAMPLED)
    for batch in file.batches():
        ranks = mix(np.array([number for number, _ in batch], np.uint64)) % np.uint64(1 << 40)
        if chosen := [
            line
            for line, rank in zip(batch, ranks.tolist(), strict=True)
            if rank < 1 << (40 - level)
        ]:
            kept.append((ranks[ranks < 1 << (40 - level)], rounded(file.parse(chosen)[1])))
        while sum(len(ranks) for ranks, _ in kept) > room:
            level += 1
            kept = [(r[r < 1 << (40 - level)], v[r < 1 << (40 - level)]) for r, v in kept]
    sample = np.unique(np.concatenate([vectors for _, vectors in kept]), axis=0)
    centres = [find_centres(sample, count, seed) for seed, count in enumerate(CLASS_COUNTS)]
    keys, classes = [], []
    for words, vectors in map(file.parse, file.batches()):
        keys.append(_keys(map(spelt, words)))
        vectors = rounded(vectors)
        classes.append(np.array([nearest(vectors, each) for each in centres], np.uint16).T)
    distinct, rows = np.unique(np.concatenate(keys, axis=1), return_index=True)
    joined = np.concatenate(classes)
    return {
        "keys": distinct,
        "classes": joined[rows % len(joined)],
        "macros": [f"vector{count}" for count in CLASS_COUNTS],
        "values": [list(map(str, range(len(each)))) for each in centres],
        "longest": 1,
    }


def _lexicon_table(name: str, path: str, encoding: str | None, spelt: Spelling) -> Tree:
    """A phrase that is listed in several classes gets one that joins their names."""
    entries, numbers, keys, kinds, longest = read_lexicon(path, encoding), numbering(), [], [], 1
    while batch := list(itertools.islice(entries, _ENTRIES_AT_ONCE)):
        phrases = [_LOOSE_SPACE.sub("", " ".join(spelt(phrase).split())) for phrase, _ in batch]
        keys.append(_keys(phrases))
        kinds.append(np.array([numbers[kind] for _, kind in batch], np.uint64))
        longest = max(longest, *map(len, map(_TOKEN.findall, phrases)))
    (written, lowered), kind_of, names = (
        np.concatenate(keys, 1),
        np.concatenate(kinds),
        list(numbers),
    )
    is_new = ~np.isin(lowered, written)
    pairs = np.unique(np.hstack([[written, kind_of], [lowered[is_new], kind_of[is_new]]]), axis=1)
    distinct, firsts, counts = np.unique(pairs[0], return_index=True, return_counts=True)
    classes = pairs[1, firsts].astype(np.int32)
    is_brown = len(names) > 2 and all(map(_BITS.fullmatch, names))
    for row in np.flatnonzero((counts > 1) & (not is_brown)).tolist():
        several = pairs[1, firsts[row] : firsts[row] + counts[row]].tolist()
        classes[row] = numbers["|".join(names[each] for each in several)]
    cuts = {name: None} | ({f"{name}_{length}": length for length in _PREFIXES} if is_brown else {})
    return {
        "keys": distinct,
        "classes": np.tile(classes[:, None], len(cuts)),
        "macros": list(cuts),
        "values": [[kind[:length] for kind in numbers] for length in cuts.values()],
        "longest": 1 if is_brown else min(longest, MAX_PHRASE_WORDS),
    }


def _keys(phrases: Iterable[str]) -> Array:
    """Uint64 [2, phrases]: the hash of each as it is written, and in lower case."""
    composed = [nfc(phrase) for phrase in phrases]
    return np.array([hash_parts(each)[:, 0] for each in (composed, list(map(str.lower, composed)))])
