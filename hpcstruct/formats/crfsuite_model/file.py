"""A whole model: a header, the features, the labels, the attributes, and two lists of references.

The references give each label's transitions and each attribute's state features. CRFsuite reaches
the features only through them.
"""

import os
import struct
from typing import NamedTuple

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.crfsuite_model import strings
from hpcstruct.formats.crfsuite_model.bounded import (
    Damaged,
    places_in,
    require,
    run_at,
    section_at,
    words_at,
)

STATE, TRANSITION = 0, 1
FEATURE = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
"""The source of a STATE feature is an attribute, and that of a TRANSITION the label before."""
LONGEST_NAME = 100_000

_MAGIC, _FIRST_ORDER, _VERSION = b"lCRF", b"FOMC", 100
_HEADER, _SECTION = struct.Struct("<4sI4s9I"), struct.Struct("<4s2I")
_LARGEST_WEIGHT = 1e30


class CrfsuiteModel(NamedTuple):
    labels: list[str]
    attributes: list[str]
    features: Array


def is_crfsuite_model(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_model(path: str | os.PathLike[str]) -> CrfsuiteModel:
    try:
        return parse_model(np.fromfile(path, np.uint8))
    except Damaged as fault:
        cause = f"this CRFsuite model cannot be read: {fault}"
        raise bad_file(path, cause, "Give a whole model that CRFsuite 0.12 wrote") from None


def parse_model(data: Array) -> CrfsuiteModel:
    require(len(data) >= _HEADER.size, "it is cut short")
    _, size, kind, version, _, label_count, attribute_count, *offsets = _HEADER.unpack_from(
        data.data
    )
    require(
        (kind, version) == (_FIRST_ORDER, _VERSION), "it is no first-order chain of version 100"
    )
    require(size <= len(data), f"it is cut short after {len(data):,} of {size:,} bytes")
    require(label_count > 0, "it has no labels")
    labels, attributes = (
        strings.read_strings(section_at(data, offset, strings.NAME), count, LONGEST_NAME)
        for offset, count in zip(offsets[1:3], (label_count, attribute_count), strict=True)
    )
    section = section_at(data, offsets[0], b"FEAT")
    size = _SECTION.size + FEATURE.itemsize * int(words_at(section, 8, "the number of features"))
    require(size == len(section), "the section FEAT has the wrong size")
    features = section[_SECTION.size :].view(FEATURE)
    require(features["label"] < label_count, "a feature has an unknown label")
    require(abs(features["weight"]) < _LARGEST_WEIGHT, "a weight is not a number, or is huge")
    used = [
        _references(data, offsets[3], b"LFRF", label_count, features, TRANSITION),
        _references(data, offsets[4], b"AFRF", attribute_count, features, STATE),
    ]
    require(sum(map(len, used)) == len(features), "a feature belongs to no label or attribute")
    pairs = features[["kind", "source", "label"]]
    require(len(np.unique(pairs[np.concatenate(used)])) == len(features), "a feature occurs twice")
    try:
        names = [each.decode() for each in labels]
    except UnicodeError:
        raise Damaged("its labels are not UTF-8") from None
    return CrfsuiteModel(names, [a.decode(errors="surrogateescape") for a in attributes], features)


def model_bytes(model: CrfsuiteModel) -> bytes:
    """Raises `struct.error` if the offsets pass 32 bits."""
    features = np.sort(model.features, order=["kind", "source", "label"])
    size = _SECTION.size + features.nbytes
    parts = [_SECTION.pack(b"FEAT", size, len(features)) + features.tobytes()]
    for names in (model.labels, model.attributes):
        parts.append(strings.write_strings([n.encode(errors="surrogateescape") for n in names]))
    parts[-1] += b"\0" * (-sum(map(len, parts)) % 4)
    for name, kind, names in (
        (b"LFRF", TRANSITION, model.labels),
        (b"AFRF", STATE, model.attributes),
    ):
        numbers = np.flatnonzero(features["kind"] == kind)
        counts = np.bincount(features["source"][numbers], minlength=len(names))
        firsts = np.cumsum(counts) - counts
        start = _HEADER.size + sum(map(len, parts)) + _SECTION.size + 4 * len(names)
        offsets = start + 4 * (firsts + np.arange(len(names)))
        words = np.concatenate([offsets, np.insert(numbers, firsts, counts)]).astype("<u4")
        parts.append(
            _SECTION.pack(name, _SECTION.size + words.nbytes, len(names)) + words.tobytes()
        )
    *offsets, size = np.cumsum([_HEADER.size, *map(len, parts)]).tolist()
    sizes = len(features), len(model.labels), len(model.attributes)
    return b"".join([_HEADER.pack(_MAGIC, size, _FIRST_ORDER, _VERSION, *sizes, *offsets), *parts])


def _references(
    data: Array, offset: int, name: bytes, count: int, features: Array, kind: int
) -> Array:
    """The numbers of the features that `count` labels or attributes refer to."""
    section, what = section_at(data, offset, name), "a list of features"
    starts = run_at(section, _SECTION.size, count, what) - offset
    sizes = words_at(section, starts, what)
    require(sizes.sum() <= len(features), "the lists have more features than the model")
    numbers = words_at(
        section, np.repeat(starts, sizes) + 4 * places_in(0 * starts + 1, sizes), what
    )
    require(numbers < len(features), "a list has an unknown feature")
    owners = np.repeat(np.arange(count), sizes)
    is_own = (features["kind"][numbers] == kind) & (features["source"][numbers] == owners)
    require(is_own, "a list has another's feature")
    return numbers
