"""The store of a corpus's vectors: a file for each block of sentences of similar length.

Its folder is named by the encoder and the words, so all stages, trials and jobs that have both in
common share it. A word's row is its block's number times `_BLOCK_ROWS`, plus its place there.
"""

import functools
import hashlib
import json
import math
import os
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hpcstruct.core.atomic import replacing
from hpcstruct.core.errors import HpcstructError, Stopped
from hpcstruct.core.memory import format_bytes, free_disk
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.encoder.files import encoder_of
from hpcstruct.formats.text.sentences import digests
from hpcstruct.formats.text.sentences.column import Column, offsets_of
from hpcstruct.formats.text.sentences.corpus import VECTORS, Corpus
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest

ENCODER_BYTES = 800e6
"""What torch and a tokeniser like XLM-RoBERTa's take in each rank, beside the mapped weights."""
_BLOCK_ROWS = 1 << 24
_FEWEST_WORDS, _MOST_WORDS, _USUAL_BLOCKS = 1000, 20_000, 200
_OPEN_FILES = 256
_FOLDER = "vector_folder"


def store_vectors(
    corpus: Corpus,
    words: Column,
    identity: Tree,
    home: Path,
    team: Team,
    stop: StopRequest,
    progress: Progress,
) -> Corpus:
    """Collective. The corpus with its rows, once the ranks have encoded every missing block."""
    facts = [
        identity["digest"],
        len(corpus),
        digests.of_columns(corpus.offsets, [words], None, None),
    ]
    folder = (
        home.absolute() / f"vectors-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]}"
    )
    blocks, rows = _divided(corpus.offsets, words)
    team.on_root(lambda: _make_folder(folder))
    workers = np.flatnonzero(team.gather_to_all(team.sees(folder))).tolist()
    width = team.together(lambda: encoder_of(identity).width)
    sizes = [int(np.diff(corpus.offsets)[block].sum()) for block in blocks]
    missing = team.broadcast(team.on_root(lambda: _missing(folder, sizes, width))) or []

    def heed() -> None:
        if stop.reason:
            raise Stopped(stop.reason)

    def encode_own() -> None:
        if len(workers) < team.size:
            raise HpcstructError(f"{home}: some nodes cannot see it. Give --out a shared folder.")
        progress.begin("encoding", sum(sizes[n] for n in missing), "words")
        for turn, number in enumerate(missing[team.rank :: team.size]):
            lengths = np.diff(corpus.offsets)[blocks[number]]
            sites = sites_of(corpus.offsets, blocks[number])
            # The first block is always finished, so that every command gets on.
            vectors = encoder_of(identity)(
                words.taken(sites), offsets_of(lengths), heed if turn else int
            )
            _save(folder / f"{number}.npy", vectors)
            progress.update(sum(sizes[n] for n in missing[: (turn + 1) * team.size]))

    started = time.perf_counter()
    team.together(encode_own)
    progress.say(
        f"encoded: {corpus.path}, {len(missing)} of {len(blocks)} blocks of vectors were new, "
        f"in {time.perf_counter() - started:.1f} s"
    )
    schema = corpus.schema._replace(vector_store={"encoder": identity, "folder": str(folder)})
    return replace(corpus.with_numbers({VECTORS: rows}), schema=schema)


def vector_examples(corpus: Corpus) -> Examples:
    """The entries that `vectors_at` reads. Those of a store take 8 bytes a word."""
    folder = os.fsencode(corpus.schema.vector_store.get("folder", ""))
    return {VECTORS: corpus.numbers[VECTORS], _FOLDER: np.frombuffer(folder + b"\0", np.uint8)}


def vectors_at(examples: Examples, sites: Array) -> Array:
    """Float16 [sites, width]."""
    if (found := examples[VECTORS][sites]).ndim == 2:
        return found
    folder, (blocks, places) = examples[_FOLDER][:-1].tobytes(), np.divmod(found, _BLOCK_ROWS)
    cuts = [0, *np.flatnonzero(np.diff(blocks)) + 1, len(blocks)]
    return np.concatenate([_mapped(folder, int(blocks[a]))[places[a:b]] for a, b in pairwise(cuts)])


def sites_of(offsets: Array, ids: Array) -> Array:
    starts, lengths = offsets[ids], offsets[ids + 1] - offsets[ids]
    return np.repeat(starts - offsets_of(lengths)[:-1], lengths) + np.arange(lengths.sum())


def _divided(offsets: Array, words: Column) -> tuple[list[Array], Array]:
    """Each block's sentences, and each word's row. The blocks take about equally long to encode."""
    letters = np.add.reduceat(
        np.array([len(name) + 4 for name in words.names])[words.ids], offsets[:-1]
    )
    order = np.argsort(-letters, kind="stable")
    count = math.ceil(
        offsets[-1] / min(max(offsets[-1] / _USUAL_BLOCKS, _FEWEST_WORDS), _MOST_WORDS)
    )
    owners = offsets_of(letters[order])[:-1] * count // letters.sum()
    blocks, rows = (
        np.split(order, np.flatnonzero(np.diff(owners)) + 1),
        np.empty(offsets[-1], np.int64),
    )
    for number, block in enumerate(blocks):
        sites = sites_of(offsets, block)
        rows[sites] = number * _BLOCK_ROWS + np.arange(len(sites))
    return blocks, rows


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HpcstructError(f"{folder}: {error.strerror}. Name another with --encoded.") from None


def _missing(folder: Path, sizes: list[int], width: int) -> list[int]:
    """A block gets its name only when it is whole and synced, so its size is check enough."""
    paths = [folder / f"{number}.npy" for number in range(len(sizes))]
    missing = [
        n for n, p in enumerate(paths) if not p.exists() or p.stat().st_size < 2 * width * sizes[n]
    ]
    if (needed := 2 * width * sum(sizes[n] for n in missing)) > free_disk(folder):
        cause = f"the vectors need {format_bytes(needed)}, which is not free"
        raise HpcstructError(
            f"{folder}: {cause}. Make room, or name another folder with --encoded."
        )
    return missing


def _save(path: Path, vectors: Array) -> None:
    try:
        with replacing(path) as file:
            np.save(file, vectors)
    except OSError as error:
        raise HpcstructError(f"{path}: {error.strerror}. The same command goes on.") from None


@functools.lru_cache(_OPEN_FILES)
def _mapped(folder: bytes, block: int) -> Array:
    path = Path(os.fsdecode(folder), f"{block}.npy")
    try:
        return np.asarray(np.load(path, "r"))
    except (OSError, ValueError):
        raise HpcstructError(f"{path}: it is missing or damaged. Remove it, and go on.") from None
