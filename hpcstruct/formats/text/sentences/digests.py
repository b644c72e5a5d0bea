"""Digests of a table's columns. Checkpoints hold them, so they must not change."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from hpcstruct.core.shuffle import mix
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Attributes, Column

DIGEST_PREFIX = "columns-"
"""Tells the fingerprint of chosen columns from that of a whole file."""

_BASE, _MODULUS = 0xD1342543DE82EF95, 2**64


def of_columns(
    offsets: Array,
    columns: Iterable[Column],
    attributes: Attributes | None,
    importance: Array | None,
) -> int:
    """A polynomial in the sentences' hashes, so that the digests of parts can be joined."""
    words = np.zeros(offsets[-1], np.uint64)
    for column in columns:
        words = mix(words + _hashes(column))
    if attributes is not None:
        values = attributes.all_values().view(np.uint32).astype(np.uint64)
        words += _span_hashes(_hashes(attributes.names) + (values << 32), attributes.starts)
    sentences = _span_hashes(words, offsets)
    if importance is not None:
        sentences += mix(importance.view(np.uint64))
    return int((sentences * np.cumprod(np.full(len(sentences), _BASE, np.uint64))).sum())


def joined_fingerprint(parts: Sequence[Sequence[int]]) -> str:
    """From each part's number of sentences and its `digest`, wherever the parts were cut."""
    total = 0
    for sentences, digest in reversed(parts):
        total = (total * pow(_BASE, sentences, _MODULUS) + digest) % _MODULUS
    return f"{DIGEST_PREFIX}{total:016x}"


def of_vectors(offsets: Array, vectors: Array, columns: Iterable[Column]) -> str:
    digest = hashlib.sha256(offsets.astype("<i8").data)
    digest.update(vectors.astype("<f4", copy=False).data)
    for column in columns:
        digest.update("\n".join(column.values()).encode("utf-8", "surrogatepass"))
    return digest.hexdigest()


def _hashes(column: Column) -> Array:
    texts = (name.encode("utf-8", "surrogatepass") for name in column.names)
    return np.fromiter(map(zlib.crc32, texts), np.uint64, len(column.names))[column.ids]


def _span_hashes(hashes: Array, bounds: Array) -> Array:
    """A hash of each span's hashes and their order."""
    places = np.arange(len(hashes)) - np.repeat(bounds[:-1], np.diff(bounds))
    totals = np.cumsum(mix(hashes + (places.astype(np.uint64) + 1) * np.uint64(_BASE)))
    return mix(np.diff(np.concatenate([np.zeros(1, np.uint64), totals])[bounds]))
