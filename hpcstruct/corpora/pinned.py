"""The corpora whose commits and checksums are known, as `pinned.toml` lists them."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path, PurePath


@dataclass(frozen=True)
class PinnedFile:
    name: str
    source: str
    member: str | None = None
    size: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class PinnedCorpus:
    """`name` is also the name of its folder. A treebank's `title` is the name of its repository."""

    name: str
    title: str
    licence: str
    credit: str
    files: tuple[PinnedFile, ...]


@functools.cache
def pinned_corpora() -> dict[str, PinnedCorpus]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    for table in tables.values():
        table["files"] = tuple(PinnedFile(**file) for file in table["files"])
    return {name: PinnedCorpus(name, **table) for name, table in tables.items()}


def corpus_holding(path: str) -> PinnedCorpus | None:
    """The pinned corpus, if any, that a path ending like `en_ewt/dev.conllu` belongs to."""
    file = PurePath(path)
    corpus = pinned_corpora().get(file.parent.name)
    return corpus if corpus and any(each.name == file.name for each in corpus.files) else None
