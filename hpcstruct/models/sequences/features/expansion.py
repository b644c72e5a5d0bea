"""Applies templates to a corpus, giving the key of each feature at each token.

Each distinct word (a type) is hashed once, and a kernel joins the hashes as `names.py` describes.
An atom is one macro of a template, such as %x[-1,0].
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.corpus import Column
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.sequences.features.names import hash_parts, key_of, pack_names, unpack_names
from hpcstruct.models.sequences.features.templates import MAX_OFFSET, TRANSFORMS, Template

Tokens = tuple[Array, list[str]]
"""A column: each token's type (int32), and each type's text."""

_PADDING = [f"_B{beyond:+d}" for beyond in range(-MAX_OFFSET, MAX_OFFSET + 1)]
_COLUMN, _OFFSET, _FIRST_VALUE = 0, 1, 2


class Expansion:
    """The templates applied to one corpus.

    `values` lists every text that an atom can expand to: first the markers for positions beyond the
    sentence, then each type's text under each (column, transform) that is used.
    """

    def __init__(
        self, templates: Sequence[Template], columns: Sequence[Tokens], offsets: Array
    ) -> None:
        self.values = list(_PADDING)
        first_values: dict[tuple[int, str], int] = {}
        atoms = []
        for template in templates:
            for column, transform, offset in template.atoms:
                if (column, transform) not in first_values:
                    first_values[column, transform] = len(self.values)
                    self.values += TRANSFORMS[transform](columns[column][1])
                atoms.append((column, offset, first_values[column, transform]))
        self._atoms = np.array(atoms, np.int64).reshape(-1, 3)
        self._atom_starts = np.cumsum([0, *(len(template.atoms) for template in templates)])
        self._texts = hash_parts([text for template in templates for text in template.texts])
        self._types = np.array([types for types, _ in columns], np.int32).reshape(-1, offsets[-1])
        self._offsets = np.array(offsets)

    def keys(self) -> Array:
        """Uint64 [tokens, templates]: the key of each expanded template."""
        keys = np.empty((self._types.shape[1], len(self._atom_starts) - 1), np.uint64)
        plan = self._atoms, self._atom_starts, self._types, self._offsets
        _expand(*plan, self._texts, hash_parts(self.values), keys)
        return keys

    def origins(self, places: Array) -> Tree:
        """What `feature_names` needs to name the features at these flat indices of `keys()`.

        That is each feature's template, and the text of each of its atoms.
        """
        tokens, templates = np.divmod(places, max(len(self._atom_starts) - 1, 1))
        atoms = np.empty(np.diff(self._atom_starts)[templates].sum(), np.int32)
        sentences = np.repeat(np.arange(len(self._offsets) - 1), np.diff(self._offsets))[tokens]
        plan = self._atoms, self._atom_starts, self._types, self._offsets
        _list_atoms(*plan, sentences, tokens, templates, atoms)
        texts = Column.of(self.values)  # most prefixes, suffixes and shapes repeat
        named = {"atoms": texts.ids[atoms], **pack_names(texts.names)}
        return {"templates": templates.astype(np.int32), **named}


def feature_names(templates: Sequence[Template], origins: Tree) -> list[str]:
    values = unpack_names(origins)
    atoms = [values[value] for value in origins["atoms"].tolist()]
    forms = ["%s".join(template.texts) for template in templates]
    counts = np.array([len(template.atoms) for template in templates], int)[origins["templates"]]
    spans = pairwise([0, *np.cumsum(counts).tolist()])
    return [
        forms[template] % tuple(atoms[start:end])
        for template, (start, end) in zip(origins["templates"].tolist(), spans, strict=True)
    ]


def feature_keys(templates: Sequence[Template], origins: Tree) -> Array:
    """The keys of the names that `feature_names` returns, without building the strings."""
    atom_starts = np.cumsum([0, *(len(template.atoms) for template in templates)])
    texts = hash_parts([text for template in templates for text in template.texts])
    values = hash_parts(unpack_names(origins))
    return _keys_of_origins(origins["templates"], origins["atoms"], atom_starts, texts, values)


@kernel
def _keys_of_origins(
    templates: Array, atoms: Array, atom_starts: Array, texts: Array, values: Array
) -> Array:
    keys, place = np.empty(len(templates), np.uint64), 0
    for row, template in enumerate(templates):
        name = texts[atom_starts[template] + template, 0]
        for atom in range(atom_starts[template], atom_starts[template + 1]):
            value, text = atoms[place], atom + template + 1
            name = name * values[value, 1] + values[value, 0]
            name = name * texts[text, 1] + texts[text, 0]
            place += 1
        keys[row] = key_of(name)
    return keys


@kernel(forceinline=True, _nrt=False)
def _value(atoms: Array, atom: int, types: Array, token: int, first: int, end: int) -> np.uint64:
    """The index in `Expansion.values` of an atom's text at `token`, in sentence first:end."""
    place = token + atoms[atom, _OFFSET]
    if place < first:
        return np.uint64(MAX_OFFSET + place - first)
    if place >= end:
        return np.uint64(MAX_OFFSET + place - end + 1)
    found = types[np.uint64(atoms[atom, _COLUMN]), np.uint64(place)]
    return np.uint64(atoms[atom, _FIRST_VALUE] + found)


@kernel(_nrt=False)
def _expand(
    atoms: Array,
    atom_starts: Array,
    types: Array,
    offsets: Array,
    texts: Array,
    values: Array,
    keys: Array,
) -> None:
    """Fill keys [tokens, templates]. O(tokens * atoms).

    `texts` and `values` are the `hash_parts` of the templates' literal texts and of the atoms'
    texts.
    """
    for sentence in range(len(offsets) - 1):
        first, end = offsets[sentence], offsets[sentence + 1]
        for template in range(len(atom_starts) - 1):
            for token in range(first, end):
                name = texts[atom_starts[template] + template, 0]
                for atom in range(atom_starts[template], atom_starts[template + 1]):
                    value = _value(atoms, atom, types, token, first, end)
                    text = np.uint64(atom + template + 1)
                    name = name * values[value, 1] + values[value, 0]
                    name = name * texts[text, 1] + texts[text, 0]
                keys[np.uint64(token), template] = key_of(name)


@kernel(_nrt=False)
def _list_atoms(
    atoms: Array,
    atom_starts: Array,
    types: Array,
    offsets: Array,
    sentences: Array,
    tokens: Array,
    templates: Array,
    out: Array,
) -> None:
    count = 0
    for row in range(len(tokens)):
        first, end = offsets[sentences[row]], offsets[sentences[row] + 1]
        for atom in range(atom_starts[templates[row]], atom_starts[templates[row] + 1]):
            out[count] = _value(atoms, atom, types, tokens[row], first, end)
            count += 1
