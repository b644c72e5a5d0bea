"""A corpus that the ranks have read into blocks on disk, for a model to survey."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.memory import release_free_memory
from hpcstruct.core.shuffle import held_out
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus, counted, describe_size
from hpcstruct.formats.text.sentences.digests import joined_fingerprint
from hpcstruct.formats.text.sentences.packing import packed, unpacked
from hpcstruct.models.blocks import Blocks
from hpcstruct.store.dealing import Dealer
from hpcstruct.store.scratch import Scratch
from hpcstruct.store.sources import Source, Stretch

T = TypeVar("T")


class Division(NamedTuple):
    """A source's parts, and the most characters and words that a block should have."""

    source: Source
    parts: list[list[Stretch]]
    characters: float
    words: float
    total_words: float
    """An estimate for the whole source, as is `entries`: the features at each word."""
    entries: float


class Block(NamedTuple):
    name: str
    sentences: int
    words: int
    digest: int
    has_values: bool
    left_out: int = 0
    lines_before: int = 0
    """The lines of its file that precede the range in which it lies."""
    first_sentence: int = 0


def read_blocks(key: str, division: Division, scratch: Scratch, dealer: Dealer) -> list[Block]:
    """Collective. Parts that were read before a stop are not read again."""
    source = division.source

    def read(number: int) -> Tree:
        name, part = f"{key}.{number}", division.parts[number]
        saved = scratch.get_tree(f"{name}.read") or {"blocks": [], "last_line": 0}
        if not all(scratch.get_tree(block[0]) for block in saved["blocks"]):
            saved = {"blocks": [], "last_line": 0}
        if "lines" in saved:
            return saved
        blocks = [Block(*fields) for fields in saved["blocks"]]
        for data in source.blocks(part, division.characters, division.words, saved["last_line"]):
            has_values = data.attributes is not None and len(data.attributes.values) > 0
            sizes = len(data), int(data.offsets[-1]), data.digest(), has_values, data.left_out
            blocks.append(Block(f"{name}.{len(blocks)}", *sizes))
            scratch.put_tree(blocks[-1].name, packed(data))
            if (
                len(blocks) > 1 and len(part) == 1 and len(data)
            ):  # A packed file may have thousands.
                last_line = data.line_of(-1)
                scratch.put_tree(f"{name}.read", {"blocks": blocks, "last_line": last_line})
                dealer.progress.count(sum(block.words for block in blocks), "words")
                dealer.heed_stop()
        done = {"blocks": blocks, "lines": source.lines_in(part[0]) if part[0].span else 0}
        scratch.put_tree(f"{name}.read", done)
        return done

    found = dealer.deal(len(division.parts), read, f"reading {key}")
    blocks, lines, sentences = [], 0, 0
    for part, done in zip(division.parts, found, strict=True):
        lines *= bool(part[0].span and part[0].span.start)
        for fields in done["blocks"]:
            blocks.append(Block(*fields)._replace(lines_before=lines, first_sentence=sentences))
            sentences += blocks[-1].sentences
        lines += done["lines"]
    dealer.team.raise_together(None if sentences else source.no_answers())
    return blocks


def fingerprint(blocks: list[Block], format: str) -> Tree:
    sizes = sum(block.sentences for block in blocks), sum(block.words for block in blocks)
    digest = joined_fingerprint([(block.sentences, block.digest) for block in blocks])
    found = {"digest": digest, "description": describe_size(format, *sizes), "examples": sizes[0]}
    return found | {"left_out": sum(block.left_out for block in blocks)}


def too_few_to_share(path: str, sentences: int, share: float) -> InputError:
    cause = f"--dev-share {share:g} of {counted(sentences, 'sentence')} leaves train or dev empty"
    return bad_file(path, cause, "Choose a share nearer to 0.5, or give more data")


class StoredBlocks(Blocks):
    """With a `share`, only the sentences that --dev-share holds out, or only the others."""

    def __init__(
        self,
        path: str,
        blocks: list[Block],
        scratch: Scratch,
        dealer: Dealer,
        share: float = 0.0,
        is_dev: bool = False,
    ) -> None:
        self.path, self.is_root = path, dealer.team.is_root
        self._store, self._dealer, self._share, self._is_dev = scratch, dealer, share, is_dev
        self._has_values = any(block.has_values for block in blocks)
        self._load = functools.lru_cache(1)(self._loaded)
        self._blocks = blocks = [block for block in blocks if block.sentences]
        self.check_features: Callable[[int], object] = int
        self.site_count = sum(block.words for block in blocks)
        self.example_count = total = sum(block.sentences for block in blocks)
        if share:
            counts = [int(self._wanted(block).sum()) for block in blocks]
            self._blocks = [block for block, count in zip(blocks, counts, strict=True) if count]
            if not self._blocks:
                raise too_few_to_share(path, total, share)
            self.example_count = sum(counts)
            self.site_count = sum(self.map(lambda data: int(data.offsets[-1]), "dividing"))

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, number: int) -> Any:
        return self._load(number)

    def deal(self, count: int, work: Callable[[int], T], activity: str) -> list[T]:
        return self._dealer.deal(count, work, activity)

    def once(self, work: Callable[[], Tree], keep_as: str | None = None) -> Tree:
        def work_and_keep() -> Tree:
            with self._dealer.writing():
                tree = work()
                if keep_as is not None:
                    self._store.put_tree(keep_as, tree)
            return tree

        team = self._dealer.team
        shared = team.share(team.on_root(work_and_keep))
        release_free_memory()
        return shared

    def recall(self, name: str) -> Tree | None:
        team = self._dealer.team
        tree = team.on_root(lambda: self._store.get_tree(name))
        return team.share(tree) if team.broadcast(tree is not None) else None

    def expect_features(self, count: int) -> None:
        self._dealer.team.together(lambda: self.check_features(count))

    def put(self, name: str, array: Array) -> None:
        self._store.put(name, array)

    def holds(self, name: str) -> bool:
        return self._store.holds(name)

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        return self._store.get(name, start, stop)

    def discard(self, prefix: str) -> None:
        self._dealer.team.on_root(lambda: self._store.discard(prefix))

    def _wanted(self, block: Block) -> Array:
        return np.equal(held_out(block.first_sentence, block.sentences, self._share), self._is_dev)

    def _loaded(self, number: int) -> Corpus:
        block = self._blocks[number]
        if (tree := self._store.get_tree(block.name)) is None:
            raise OSError(f"{block.name}.h5 is missing or damaged")
        data = unpacked(tree)
        data.origin.lines[:] += block.lines_before
        if self._has_values and data.attributes is not None:  # All blocks must be alike.
            data.attributes = data.attributes._replace(values=data.attributes.all_values())
        return data.taken(self._wanted(block)) if self._share else data
